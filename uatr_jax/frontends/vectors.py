"""The CNN-LSTM's front ends: features averaged over time and joined (its Section 3.2)."""

import dataclasses
from typing import Annotated, ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import Field, PositiveInt

from uatr_jax.frontends import tonal
from uatr_jax.frontends.base import AudioFrontEnd
from uatr_jax.frontends.dsp import decibels
from uatr_jax.frontends.mel import cepstra, mel_power, power_spectrum

MELS, MFCCS = 128, 40


@dataclasses.dataclass(frozen=True, kw_only=True)
class Vector(AudioFrontEnd):
    """`[samples] -> [values]`. `mel_db=False` averages mel power rather than its decibels."""

    hop_length: PositiveInt = 512
    n_fft: Annotated[int, Field(ge=256)] = 2048
    mel_db: bool = True

    rank = 1
    parts: ClassVar[tuple[str, ...]]

    @property
    def channel_names(self) -> tuple[str, ...]:
        return self.parts

    def transform(self, wave: Float[Array, " samples"]) -> Float[Array, " values"]:
        rate, n_fft = self.sample_rate, self.n_fft
        power = power_spectrum(wave, n_fft, self.hop_length)
        mel = mel_power(power, rate, n_fft, MELS)
        levels = decibels(mel).mean(1, keepdims=True)
        makers = {
            "mel": lambda: levels if self.mel_db else mel,
            "MFCC": lambda: cepstra(levels)[:MFCCS],  # Linear, so the mean can come first.
            "chroma": lambda: tonal.chroma(power, rate, n_fft),
            "contrast": lambda: tonal.contrast(power, rate, n_fft),
            "tonnetz": lambda: tonal.tonnetz(wave, rate, self.hop_length),
        }
        # Last first, so that the CQT refuses a rate that is too low before a band comes up empty.
        means = [makers[name]().mean(1) for name in reversed(self.parts)]
        return jnp.concatenate(means[::-1])


class MelVector(Vector):
    parts = ("mel",)


class MFCCVector(Vector):
    parts = ("MFCC",)


class FusedVector(Vector):
    """128 mel, 40 MFCC, 12 chroma, 6 contrast and 6 tonnetz values."""

    parts = ("mel", "MFCC", "chroma", "contrast", "tonnetz")
