"""Log-mel bands, cepstra and their deltas for one clip, in librosa's units."""

import functools

import jax
import jax.numpy as jnp
import librosa
import numpy as np
from jaxtyping import Array, Float

from uatr_jax import backend
from uatr_jax.errors import UatrError
from uatr_jax.frontends.dsp import frames

Map = Float[Array, "bins frames"]

DELTA_WIDTH = 9
FRAMES_AT_ONCE = 16


def _power(framed: Float[Array, "frames n_fft"]) -> Float[Array, "frames f"]:
    spectrum = jnp.fft.rfft(framed * np.hanning(framed.shape[1] + 1)[:-1].astype(np.float32))
    return spectrum.real**2 + spectrum.imag**2


def power_spectrum(
    wave: Float[Array, " samples"], n_fft: int, hop: int
) -> Float[Array, "frames f"]:
    return _power(frames(wave, n_fft, hop, n_fft // 2, 1 + len(wave) // hop))


@functools.cache
def _mel_blocks(sample_rate: int, n_fft: int, bands: int) -> list[tuple[slice, np.ndarray]]:
    """The filter bank as blocks along its diagonal, which leaves out most of its zeros."""
    filters = librosa.filters.mel(sr=sample_rate, n_fft=n_fft, n_mels=bands)
    blocks = []
    for block in np.array_split(filters, -(-bands // 32)):
        used = np.flatnonzero(block.sum(axis=0))
        span = slice(used[0], used[-1] + 1) if len(used) else slice(1)
        blocks.append((span, block[:, span].T))
    return blocks


def mel_power(power: Float[Array, "frames f"], sample_rate: int, n_fft: int, bands: int) -> Map:
    blocks = _mel_blocks(sample_rate, n_fft, bands)
    return jnp.hstack([power[:, span] @ block for span, block in blocks]).T


def mel_spectrogram(
    wave: Float[Array, " samples"], sample_rate: int, n_fft: int, hop: int, bands: int
) -> Map:
    """On CPU a few frames at a time, so that their spectra never leave the cache."""
    count = 1 + len(wave) // hop
    if backend.name() != "cpu":
        return mel_power(power_spectrum(wave, n_fft, hop), sample_rate, n_fft, bands)
    span = (FRAMES_AT_ONCE - 1) * hop + n_fft
    spans = frames(wave, span, FRAMES_AT_ONCE * hop, n_fft // 2, -(-count // FRAMES_AT_ONCE))

    def of_span(span: Array) -> Array:
        power = _power(frames(span, n_fft, hop, 0, FRAMES_AT_ONCE))
        return mel_power(power, sample_rate, n_fft, bands).T

    return jax.lax.map(of_span, spans).reshape(-1, bands)[:count].T


def cepstra(levels: Map) -> Map:
    """The orthonormal DCT-II of log-mel bands: all their MFCCs."""
    bands = len(levels)
    order, band = np.ogrid[:bands, :bands]
    basis = np.sqrt(np.where(order, 2, 1) / bands) * np.cos(np.pi * order * (band + 0.5) / bands)
    return jnp.matmul(basis.astype(np.float32), levels)


def delta(features: Map, order: int) -> Map:
    """`librosa.feature.delta`, edges included: it is linear, so its matrix is its action on I."""
    count = features.shape[1]
    if count < DELTA_WIDTH:
        raise UatrError(
            f"Deltas need {DELTA_WIDTH} frames and these clips have {count}: "
            "lengthen data.clip_s or shorten frontend.hop_length."
        )
    from scipy.signal import savgol_filter  # Slow to import. It is what librosa calls.

    return features @ savgol_filter(np.eye(count, dtype=np.float32), DELTA_WIDTH, order, order)
