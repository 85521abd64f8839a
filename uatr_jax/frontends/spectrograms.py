"""BAHTNet's and MGFGNet's front ends: time-frequency maps as channels (Section 2.2 of each)."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import PositiveFloat, PositiveInt

from uatr_jax.frontends.base import AudioFrontEnd, ImageSize
from uatr_jax.frontends.colour import colours, summed_colours
from uatr_jax.frontends.cqt import constant_q_power
from uatr_jax.frontends.dsp import decibels
from uatr_jax.frontends.mel import cepstra, delta, mel_spectrogram


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spectrogram(AudioFrontEnd):
    """`[samples] -> [n_bins, frames, channels]`, in librosa's units unless `colour` is set.

    In colour, a single map gives its red, green and blue, and each of several gives their sum.
    """

    n_bins: PositiveInt = 128
    hop_length: PositiveInt = 512
    n_fft: PositiveInt = 2048
    fmin: PositiveFloat = 1.0
    bins_per_octave: PositiveInt = 12
    colour: bool = False

    scaled_over = (1,)
    maps: ClassVar[tuple[str, ...]]

    @property
    def _in_rgb(self) -> bool:
        return self.colour and len(self.maps) == 1

    @property
    def in_decibels(self) -> bool:
        return self.maps in (("CQT",), ("FBank",)) and not self.colour

    @property
    def channel_names(self) -> tuple[str, ...]:
        if self._in_rgb:
            return tuple(f"{self.maps[0]}, {primary}" for primary in ("red", "green", "blue"))
        return self.maps

    def transform(self, wave: Float[Array, " samples"]) -> Float[Array, "bins frames channels"]:
        rate, hop, bins = self.sample_rate, self.hop_length, self.n_bins
        # Whatever no map uses is dropped by the compiler.
        fbank = decibels(mel_spectrogram(wave, rate, self.n_fft, hop, bins))
        mfcc = cepstra(fbank)
        makers = {
            "CQT": lambda: decibels(
                constant_q_power(wave, rate, hop, self.fmin, bins, self.bins_per_octave)
            ),
            "FBank": lambda: fbank,
            "MFCC": lambda: mfcc,
            "ΔMFCC": lambda: delta(mfcc, 1),
            "ΔΔMFCC": lambda: delta(mfcc, 2),
        }
        maps = [makers[name]() for name in self.maps]
        if self._in_rgb:
            return colours(maps[0])
        return jnp.stack([summed_colours(one) if self.colour else one for one in maps], axis=-1)


class CQT(Spectrogram):
    maps = ("CQT",)

    @property
    def top_hz(self) -> float:
        return self.fmin * 2 ** (self.n_bins / self.bins_per_octave)


class FBank(Spectrogram):
    maps = ("FBank",)


class MFCC(Spectrogram):
    maps = ("MFCC",)


class DeltaMFCC(Spectrogram):
    maps = ("ΔMFCC",)


class Delta2MFCC(Spectrogram):
    maps = ("ΔΔMFCC",)


class MFCC3D(Spectrogram):
    maps = ("MFCC", "ΔMFCC", "ΔΔMFCC")


class CM3F(Spectrogram):
    maps = ("CQT", "MFCC", "FBank")


@dataclasses.dataclass(frozen=True, kw_only=True)
class FEFM(Spectrogram):
    """MGFGNet's feature extraction and fusion module."""

    colour: bool = True
    image_size: ImageSize = (480, 640)

    maps = ("CQT", "ΔMFCC", "ΔΔMFCC")
