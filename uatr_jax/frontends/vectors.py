"""The CNN-LSTM's front ends: features averaged over time and joined (its Section 3.2)."""

import dataclasses
from typing import Annotated, ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from uatr_jax.frontends import tonal
from uatr_jax.frontends.base import AudioFrontEnd
from uatr_jax.frontends.dsp import decibels
from uatr_jax.frontends.mel import MelBank, cepstra, mel_power, power_spectrum

MELS, MFCCS = 128, 40


@dataclasses.dataclass(frozen=True, kw_only=True)
class Vector(AudioFrontEnd):
    """`[samples] -> [values]`. The mel bands span `fmin` to `fmax`, or to half the rate."""

    image_size: None = dataclasses.field(default=None, init=False)  # A vector has none.
    hop_length: PositiveInt = 512
    n_fft: Annotated[int, Field(ge=256)] = 2048
    fmin: NonNegativeFloat = 0.0
    fmax: PositiveFloat | None = None
    mel_db: bool = True
    """Whether the mel part averages decibels, or else power."""

    rank = 1
    parts: ClassVar[tuple[str, ...]]

    def __post_init__(self) -> None:
        self._bank.check()

    @property
    def _bank(self) -> MelBank:
        return MelBank(self.sample_rate, self.n_fft, MELS, self.fmin, self.fmax)

    @property
    def top_hz(self) -> float:
        return super().top_hz if "contrast" in self.parts else self._bank.top_hz

    @property
    def channel_names(self) -> tuple[str, ...]:
        return self.parts

    def transform(self, wave: Float[Array, " samples"]) -> Float[Array, " values"]:
        rate, n_fft = self.sample_rate, self.n_fft
        power = power_spectrum(wave, n_fft, self.hop_length)
        mel = mel_power(power, self._bank)
        levels = decibels(mel).mean(1, keepdims=True)
        makers = {
            "mel": lambda: levels if self.mel_db else mel,
            "MFCC": lambda: cepstra(levels)[:MFCCS],  # Linear, so the mean can come first.
            "chroma": lambda: tonal.chroma(power, rate, n_fft),
            "contrast": lambda: tonal.contrast(power, rate, n_fft, not self.absolute_level),
            "tonnetz": lambda: tonal.tonnetz(wave, rate, self.hop_length),
        }
        # Last first, so that the CQT refuses a rate that is too low before a band comes up empty.
        means = [makers[name]().mean(1) for name in reversed(self.parts)]
        return jnp.concatenate(means[::-1])


class MelVector(Vector):
    parts = ("mel",)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MFCCVector(Vector):
    mel_db: bool = dataclasses.field(default=True, init=False)  # Cepstra are always of decibels.

    parts = ("MFCC",)


class FusedVector(Vector):
    """128 mel, 40 MFCC, 12 chroma, 6 contrast and 6 tonnetz values."""

    parts = ("mel", "MFCC", "chroma", "contrast", "tonnetz")
