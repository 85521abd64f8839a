"""BAHTNet's and MGFGNet's front ends: time-frequency maps as channels (Section 2.2 of each)."""

import dataclasses
import functools
from collections.abc import Callable
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from uatr_jax.frontends.base import AudioFrontEnd, ImageSize
from uatr_jax.frontends.colour import colours, summed_colours
from uatr_jax.frontends.cqt import constant_q_power
from uatr_jax.frontends.dsp import decibels
from uatr_jax.frontends.mel import Map, MelBank, cepstra, delta, mel_spectrogram

Wave = Float[Array, " samples"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spectrogram(AudioFrontEnd):
    """`[samples] -> [n_bins, frames, channels]`, in librosa's units unless `colour` is set.

    In colour, a single map gives its red, green and blue, and each of several gives their sum.
    """

    n_bins: PositiveInt = 128
    hop_length: PositiveInt = 512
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

    def _constant_q_power(self, wave: Wave) -> Map:
        raise NotImplementedError

    def _mel_power(self, wave: Wave) -> Map:
        raise NotImplementedError

    def transform(self, wave: Wave) -> Float[Array, "bins frames channels"]:
        fbank = functools.cache(lambda: decibels(self._mel_power(wave)))
        mfcc = functools.cache(lambda: cepstra(fbank()))
        makers: dict[str, Callable[[], Map]] = {
            "CQT": lambda: decibels(self._constant_q_power(wave)),
            "FBank": fbank,
            "MFCC": mfcc,
            "ΔMFCC": lambda: delta(mfcc(), 1),
            "ΔΔMFCC": lambda: delta(mfcc(), 2),
        }
        maps = [makers[name]() for name in self.maps]
        if self._in_rgb:
            return colours(maps[0])
        return jnp.stack([summed_colours(one) if self.colour else one for one in maps], axis=-1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CQT(Spectrogram):
    fmin: PositiveFloat = 1.0
    bins_per_octave: PositiveInt = 12

    maps: ClassVar[tuple[str, ...]] = ("CQT",)

    @property
    def top_hz(self) -> float:
        return self.fmin * 2 ** (self.n_bins / self.bins_per_octave)

    def _constant_q_power(self, wave: Wave) -> Map:
        return constant_q_power(
            wave, self.sample_rate, self.hop_length, self.fmin, self.n_bins, self.bins_per_octave
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class MelSpectrogram(Spectrogram):
    """Maps made from mel bands that span `fmin` to `fmax`, by default half the sample rate."""

    n_fft: PositiveInt = 2048
    fmin: NonNegativeFloat = 0.0
    fmax: PositiveFloat | None = None

    def __post_init__(self) -> None:
        self._bank.check()

    @property
    def _bank(self) -> MelBank:
        return MelBank(self.sample_rate, self.n_fft, self.n_bins, self.fmin, self.fmax)

    @property
    def top_hz(self) -> float:
        return self._bank.top_hz

    def _mel_power(self, wave: Wave) -> Map:
        return mel_spectrogram(wave, self._bank, self.hop_length)


class FBank(MelSpectrogram):
    maps = ("FBank",)


class MFCC(MelSpectrogram):
    maps = ("MFCC",)


class DeltaMFCC(MelSpectrogram):
    maps = ("ΔMFCC",)


class Delta2MFCC(MelSpectrogram):
    maps = ("ΔΔMFCC",)


class MFCC3D(MelSpectrogram):
    maps = ("MFCC", "ΔMFCC", "ΔΔMFCC")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fusion(CQT, MelSpectrogram):
    """A CQT from `fmin`, beside maps of mel bands from `mel_fmin` to `fmax`."""

    mel_fmin: NonNegativeFloat = 0.0

    @property
    def _bank(self) -> MelBank:
        return MelBank(self.sample_rate, self.n_fft, self.n_bins, self.mel_fmin, self.fmax)

    @property
    def top_hz(self) -> float:
        return min(max(super().top_hz, self._bank.top_hz), self.sample_rate / 2)


class CM3F(Fusion):
    maps = ("CQT", "MFCC", "FBank")


@dataclasses.dataclass(frozen=True, kw_only=True)
class FEFM(Fusion):
    """MGFGNet's feature extraction and fusion module."""

    colour: bool = True
    image_size: ImageSize = (480, 640)

    maps = ("CQT", "ΔMFCC", "ΔΔMFCC")
