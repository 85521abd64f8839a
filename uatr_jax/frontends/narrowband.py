"""Passive sonar's two displays: LOFAR for machinery lines, and DEMON for propeller rates."""

import dataclasses
from typing import Annotated

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from pydantic import Field, PositiveFloat, PositiveInt

from uatr_jax.errors import UatrError
from uatr_jax.frontends.base import AudioFrontEnd
from uatr_jax.frontends.dsp import correlate, decibels, over, root
from uatr_jax.frontends.level import above_rounding
from uatr_jax.frontends.mel import power_spectrum

# The two-pass split window: bins on each side, the gap left beside a bin, and the magnitude,
# as a multiple of the first pass, above which a bin is a line rather than background.
REACH, GAP, LINE = 20, 2, 2.0


def background(magnitudes: Float[Array, "frames bins"]) -> Float[Array, "frames bins"]:
    """The spectrum without its lines, by a two-pass split window."""
    bins = np.arange(magnitudes.shape[1])
    distance = np.abs(bins[:, None] - bins)
    window = ((distance > GAP) & (distance <= REACH)).astype(np.float32)
    window /= window.sum(0)
    first = magnitudes @ window
    return jnp.where(magnitudes > LINE * first, first, magnitudes) @ window


@dataclasses.dataclass(frozen=True, kw_only=True)
class LOFAR(AudioFrontEnd):
    """The lowest `n_bins` of a long Fourier transform, in dB over their own background."""

    n_bins: Annotated[int, Field(ge=16, le=4096)] = 384
    n_fft: PositiveInt = 8192
    hop_length: PositiveInt = 2048
    normalise: bool = True

    scaled_over = (1,)

    def __post_init__(self) -> None:
        if self.n_bins > self.n_fft // 2:
            raise UatrError(
                f"frontend.n_bins can be at most half of frontend.n_fft ({self.n_fft})."
            )

    @property
    def top_hz(self) -> float:
        return self.n_bins * self.sample_rate / self.n_fft

    @property
    def in_decibels(self) -> bool:
        return not self.normalise

    @property
    def channel_names(self) -> tuple[str, ...]:
        return ("LOFAR",)

    def transform(self, wave: Float[Array, " samples"]) -> Float[Array, "bins frames 1"]:
        power = power_spectrum(wave, self.n_fft, self.hop_length)[:, 1 : 1 + self.n_bins]
        if self.normalise:
            if not self.absolute_level:
                power = above_rounding(root(power)) ** 2
            power = over(power, background(root(power)) ** 2)
        return decibels(power).T[..., None]


@dataclasses.dataclass(frozen=True, kw_only=True)
class DEMON(AudioFrontEnd):
    """The spectrum of the power in `band_hz` as it swells and fades, in dB.

    A line is at 0 dB if it swings that power by its whole mean. Bins are 1 / `window_s` apart.
    """

    band_hz: tuple[PositiveFloat, PositiveFloat] = (1000.0, 8000.0)
    n_bins: Annotated[int, Field(ge=16, le=4096)] = 128
    window_s: Annotated[float, Field(ge=0.1, le=60)] = 2.0

    scaled_over = (1,)

    def __post_init__(self) -> None:
        low, high = self.band_hz
        if not self.n_bins / self.window_s < high - low or high >= self.sample_rate / 2:
            raise UatrError(
                "frontend.band_hz must rise, be wider than n_bins / window_s, and end below "
                f"{self.sample_rate / 2:g} Hz (got {self.band_hz})."
            )

    @property
    def top_hz(self) -> float:
        return self.band_hz[1]

    @property
    def channel_names(self) -> tuple[str, ...]:
        return ("DEMON",)

    def transform(self, wave: Float[Array, " samples"]) -> Float[Array, "bins frames 1"]:
        from scipy.signal import firwin  # Slow to import.

        rate = self.sample_rate
        band = firwin(129, self.band_hz, pass_zero=False, fs=rate)
        power = correlate(wave, band[:, None], 1, len(wave))[:, 0] ** 2
        # To four times the highest rate shown, which leaves the filter room to fall.
        step = max(int(rate * self.window_s / self.n_bins / 4), 2)
        smooth = firwin(8 * step + 1, 1 / step)
        envelope = correlate(power, smooth[:, None], step, -(-len(wave) // step))[:, 0]
        depth = over(envelope - envelope.mean(), envelope.mean())
        n_fft = round(self.window_s * rate / step)
        # A Hann window gives a sinusoid of amplitude 1 a peak of n_fft / 4.
        lines = power_spectrum(depth, n_fft, n_fft // 16)[:, 1 : 1 + self.n_bins] * (4 / n_fft) ** 2
        return decibels(lines).T[..., None]
