"""Chroma, spectral contrast and tonnetz for one clip, as librosa has them at a tuning of 0."""

import functools
import itertools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from uatr_jax.frontends.banks import from_librosa
from uatr_jax.frontends.cqt import constant_q_power
from uatr_jax.frontends.dsp import decibels, root
from uatr_jax.frontends.level import above_rounding
from uatr_jax.ops.signal import largest

Spectrum = Float[Array, "frames f"]

CONTRAST_EDGES_HZ = (0, 200, 400, 800, 1600, 3200)
CONTRAST_QUANTILE = 0.02
C1_HZ = 440 * 2 ** (-45 / 12)
CQT_OCTAVES, CQT_BINS_PER_OCTAVE = 7, 36


def _normalised(values: Array, size: Array) -> Array:
    return values / jnp.where(size > np.finfo(np.float32).tiny, size, 1)  # Silence stays 0.


@functools.cache
def _chroma_filters(sample_rate: int, n_fft: int) -> np.ndarray:
    [filters] = from_librosa("chroma", sr=sample_rate, n_fft=n_fft, tuning=0)
    return filters.T


def chroma(power: Spectrum, sample_rate: int, n_fft: int) -> Float[Array, "12 frames"]:
    pitch_classes = power @ _chroma_filters(sample_rate, n_fft)
    return _normalised(pitch_classes, pitch_classes.max(1, keepdims=True)).T


def _mean_of_extremes(power: Spectrum, count: int, sign: int) -> Float[Array, " frames"]:
    """The mean magnitude of each frame's `count` largest bins, or smallest if `sign` is -1."""
    ranked = largest(sign * power, count)
    return jnp.sqrt(jnp.maximum(sign * ranked, 1e-30)).mean(0)


def contrast(
    power: Spectrum, sample_rate: int, n_fft: int, floored: bool
) -> Float[Array, "6 frames"]:
    """Peaks over valleys in five octaves and the band below them, in dB of magnitude.

    Unless `floored`, a valley can be as deep as rounding leaves it, as in librosa.
    """
    hz = np.fft.rfftfreq(n_fft, 1 / sample_rate)
    peaks, valleys = [], []
    for low, high in itertools.pairwise((*CONTRAST_EDGES_HZ, np.inf)):
        # librosa moves every band but the last down by one bin, after counting its bins.
        first, stop = max(int((hz < low).sum()) - 1, 0), int((hz <= high).sum())
        count = max(round(CONTRAST_QUANTILE * (stop - first)), 1)
        band = power[:, first : stop - np.isfinite(high)]
        peaks.append(_mean_of_extremes(band, count, 1))
        valleys.append(_mean_of_extremes(band, count, -1))
    extremes = jnp.stack([jnp.stack(peaks), jnp.stack(valleys)])
    highs, lows = above_rounding(extremes) if floored else extremes
    return decibels(highs) - decibels(lows)


@functools.cache
def _tonal_axes() -> Float[np.ndarray, "6 bins"]:
    """From CQT bins to chroma, then to the circles of fifths and of minor and major thirds."""
    # The bins start at C, and each semitone takes those that are nearest to it.
    bins = np.arange(CQT_OCTAVES * CQT_BINS_PER_OCTAVE)
    to_chroma = np.eye(12)[np.round(bins * 12 / CQT_BINS_PER_OCTAVE).astype(int) % 12].T
    angles = np.pi * np.outer([7 / 6, 3 / 2, 2 / 3], np.arange(12))
    circles = np.stack([np.sin(angles), np.cos(angles)], axis=1) * np.reshape(
        [1, 1, 0.5], (3, 1, 1)
    )
    return (circles.reshape(6, 12) @ to_chroma).astype(np.float32)


def tonnetz(wave: Float[Array, " samples"], sample_rate: int, hop: int) -> Float[Array, "6 frames"]:
    bins = CQT_OCTAVES * CQT_BINS_PER_OCTAVE
    magnitudes = root(constant_q_power(wave, sample_rate, hop, C1_HZ, bins, CQT_BINS_PER_OCTAVE))
    return _normalised(_tonal_axes() @ magnitudes, magnitudes.sum(0))
