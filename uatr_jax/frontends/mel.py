"""Log-mel bands, cepstra and their deltas for one clip, in librosa's units."""

import functools

import jax.numpy as jnp
import librosa
import numpy as np
from jaxtyping import Array, Float

from uatr_jax.errors import UatrError
from uatr_jax.frontends.dsp import frames

Map = Float[Array, "bins frames"]

DELTA_WIDTH = 9


def power_spectrum(
    wave: Float[Array, " samples"], n_fft: int, hop: int
) -> Float[Array, "frames f"]:
    window = np.hanning(n_fft + 1)[:-1].astype(np.float32)
    spectrum = jnp.fft.rfft(frames(wave, n_fft, hop, n_fft // 2, 1 + len(wave) // hop) * window)
    return spectrum.real**2 + spectrum.imag**2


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
    identity = np.eye(count, dtype=np.float32)
    return features @ librosa.feature.delta(identity, width=DELTA_WIDTH, order=order)
