"""The constant-Q transform of one clip, as `librosa.cqt` computes it.

From the top octave down, a bank of wavelets is applied and the rate is halved. Both are linear
filters, so each becomes a matrix product.
"""

import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import soxr
from jaxtyping import Array, Float

from uatr_jax.errors import UatrError
from uatr_jax.frontends.banks import from_librosa
from uatr_jax.frontends.dsp import correlate


class Octave(NamedTuple):
    halvings: int
    top_hz: float
    filters: Float[np.ndarray, "taps real_then_imaginary"]


@functools.cache
def _halving_filter() -> Float[np.ndarray, "taps 1"]:
    """The impulse response of librosa's resampler, down to -100 dB."""
    reach = 160
    impulses = np.eye(4 * reach)[:, 2 * reach - 1 : 2 * reach + 1]
    # Each impulse shows every other tap.
    response = soxr.resample(impulses, 2, 1, "HQ")[:, ::-1].ravel()
    return np.sqrt(2) * response[reach : 3 * reach + 1, None]


def _short_halving_filter() -> Float[np.ndarray, "taps 1"]:
    """Equals the long filter to -100 dB below a tenth of the rate, and where that band aliases."""
    offsets = np.arange(-11, 12)
    response = np.sinc(offsets / 2) * np.kaiser(len(offsets), 11)
    return np.sqrt(2) * response[:, None] / response.sum()


def _wavelet_spectra(cycles: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Of Hann-windowed tones, at `cycles` a sample, as `librosa.filters.wavelet` makes them.

    That function spends ten seconds compiling on its first use in an installation.
    """
    taps = 2 ** math.ceil(math.log2(lengths.max()))
    wavelets = np.zeros((len(cycles), taps), complex)
    for wavelet, frequency, length in zip(wavelets, cycles, lengths, strict=True):
        times = np.arange(-length // 2, length // 2)
        window, start = np.hanning(len(times) + 1)[:-1], (taps - len(times)) // 2
        tone = np.exp(2j * np.pi * frequency * times)
        wavelet[start : start + len(times)] = tone * window / window.sum() * length / taps
    # librosa keeps only the main lobes of the positive frequencies; so must we, to match it.
    spectra = np.fft.fft(wavelets)[:, : taps // 2 + 1]
    ranked = np.sort(np.abs(spectra))
    kept = ranked.cumsum(1) >= 0.01 * ranked.sum(1, keepdims=True)
    return spectra * (np.abs(spectra) >= ranked.min(1, keepdims=True, where=kept, initial=np.inf))


@functools.cache
def _octaves(sample_rate: int, hop: int, fmin: float, bins: int, per_octave: int) -> list[Octave]:
    frequencies = fmin * 2.0 ** (np.arange(bins) / per_octave)
    ratio = 2.0 ** (2 / per_octave)
    lengths, cutoff = from_librosa(
        "wavelet_lengths", freqs=frequencies, sr=sample_rate, alpha=(ratio - 1) / (ratio + 1)
    )
    if cutoff > sample_rate / 2:
        raise UatrError(
            f"The CQT reaches {cutoff:.0f} Hz, more than half of {sample_rate} Hz. "
            "Raise frontend.sample_rate."
        )
    octaves, halvings = [], 0
    for top in range(bins, 0, -per_octave):
        band, slower = slice(max(top - per_octave, 0), top), 2**halvings
        spectra = _wavelet_spectra(frequencies[band] * slower / sample_rate, lengths[band] / slower)
        taps = 2 * (spectra.shape[1] - 1)
        filters = np.fft.fft(spectra, taps).T * np.sqrt(slower / lengths[band])
        octaves.append(
            Octave(halvings, frequencies[top - 1], np.hstack([filters.real, filters.imag]))
        )
        halvings += (hop >> halvings) % 2 == 0
    return octaves


def constant_q_power(
    wave: Float[Array, " samples"],
    sample_rate: int,
    hop: int,
    fmin: float,
    bins: int,
    per_octave: int,
) -> Float[Array, "bins frames"]:
    """Squared magnitudes, lowest bin first. Filters longer than the clip see zeros beyond it."""
    count = 1 + len(wave) // hop
    powers, halvings = [], 0
    for octave in _octaves(sample_rate, hop, fmin, bins, per_octave):
        if octave.halvings > halvings:
            # The filters differ at a clip's ends, which matter only once the clip is short.
            cheap = len(wave) > 20_000 and octave.top_hz < 0.1 * sample_rate / 2**halvings
            lowpass = _short_halving_filter() if cheap else _halving_filter()
            wave = correlate(wave, lowpass, 2, (len(wave) + 1) // 2)[:, 0]
            halvings += 1
        real, imaginary = jnp.split(correlate(wave, octave.filters, hop >> halvings, count), 2, 1)
        powers.append((real**2 + imaginary**2).T)
    return jnp.vstack(powers[::-1])
