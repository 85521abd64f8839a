"""Log-mel bands, cepstra and their deltas for one clip, in librosa's units."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from uatr_jax.errors import UatrError
from uatr_jax.frontends.banks import from_librosa
from uatr_jax.ops import tuning
from uatr_jax.ops.signal import frames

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


@dataclasses.dataclass(frozen=True)
class MelBank:
    """Triangular filters from `fmin` to `fmax`, over a spectrum of `n_fft` points."""

    sample_rate: int
    n_fft: int
    bands: int
    fmin: float
    fmax: float | None
    """Half the sample rate, if None."""
    htk: bool = False
    """Whether they are on HTK's mel scale and all of height 1, and not Slaney's, of equal area."""

    @property
    def top_hz(self) -> float:
        return self.fmax or self.sample_rate / 2

    def check(self) -> None:
        if not self.fmin < self.top_hz <= self.sample_rate / 2:
            raise UatrError(
                f"The mel bands would run from {self.fmin:g} to {self.top_hz:g} Hz. They must "
                f"rise, and end by {self.sample_rate / 2:g} Hz, half of frontend.sample_rate."
            )


@functools.cache
def _mel_blocks(bank: MelBank) -> list[tuple[slice, np.ndarray]]:
    """The filter bank as blocks along its diagonal, which leaves out most of its zeros."""
    [filters] = from_librosa(
        "mel",
        sr=bank.sample_rate,
        n_fft=bank.n_fft,
        n_mels=bank.bands,
        fmin=bank.fmin,
        fmax=bank.fmax,
        **({"htk": True, "norm": None} if bank.htk else {}),
    )
    blocks = []
    for block in np.array_split(filters, -(-bank.bands // 32)):
        used = np.flatnonzero(block.sum(axis=0))
        span = slice(used[0], used[-1] + 1) if len(used) else slice(1)
        blocks.append((span, block[:, span].T))
    return blocks


def mel_power(power: Float[Array, "frames f"], bank: MelBank) -> Map:
    return jnp.hstack([power[:, span] @ block for span, block in _mel_blocks(bank)]).T


def mel_spectrogram(wave: Float[Array, " samples"], bank: MelBank, hop: int) -> Map:
    return mel_frames(wave, bank, hop, bank.n_fft // 2, 1 + len(wave) // hop)


def mel_frames(
    wave: Float[Array, " samples"], bank: MelBank, hop: int, lead: int, count: int
) -> Map:
    """The bands of `ops.signal.frames`. On CPU a few at a time, which then stay in the cache."""
    n_fft = bank.n_fft
    if not tuning.current().clip_by_clip:
        return mel_power(_power(frames(wave, n_fft, hop, lead, count)), bank)
    span = (FRAMES_AT_ONCE - 1) * hop + n_fft
    spans = frames(wave, span, FRAMES_AT_ONCE * hop, lead, -(-count // FRAMES_AT_ONCE))

    def of_span(span: Array) -> Array:
        power = _power(frames(span, n_fft, hop, 0, FRAMES_AT_ONCE))
        return mel_power(power, bank).T

    return jax.lax.map(of_span, spans).reshape(-1, bank.bands)[:count].T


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
