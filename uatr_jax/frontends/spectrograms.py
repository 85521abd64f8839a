"""BAHTNet's front ends: time-frequency maps stacked as channels (its Section 2.2)."""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import PositiveFloat, PositiveInt

from uatr_jax.frontends.base import FrontEnd
from uatr_jax.frontends.colour import summed_colours
from uatr_jax.frontends.cqt import constant_q
from uatr_jax.frontends.mel import Map, cepstra, delta, log_mel

Wave = Float[Array, " samples"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spectrogram(FrontEnd):
    """`[samples] -> [n_bins, frames, channels]`, in librosa's units unless `colour` is set."""

    n_bins: PositiveInt = 128
    hop_length: PositiveInt = 512
    colour: bool = False

    def maps(self, wave: Wave) -> list[Map]:
        raise NotImplementedError

    def transform(self, wave: Wave) -> Float[Array, "bins frames channels"]:
        maps = self.maps(wave)
        return jnp.stack([summed_colours(one) if self.colour else one for one in maps], axis=-1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CQT(Spectrogram):
    fmin: PositiveFloat = 1.0
    bins_per_octave: PositiveInt = 12

    channel_names = ("CQT",)

    def maps(self, wave: Wave) -> list[Map]:
        scale = self.fmin, self.n_bins, self.bins_per_octave
        return [constant_q(wave, self.sample_rate, self.hop_length, *scale)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class FBank(Spectrogram):
    n_fft: PositiveInt = 2048

    channel_names = ("FBank",)

    def maps(self, wave: Wave) -> list[Map]:
        return [log_mel(wave, self.sample_rate, self.n_fft, self.hop_length, self.n_bins)]


class MFCC(FBank):
    channel_names = ("MFCC",)

    def maps(self, wave: Wave) -> list[Map]:
        return [cepstra(*super().maps(wave))]


class MFCC3D(MFCC):
    channel_names = ("MFCC", "ΔMFCC", "ΔΔMFCC")

    def maps(self, wave: Wave) -> list[Map]:
        [mfcc] = super().maps(wave)
        return [mfcc, delta(mfcc, 1), delta(mfcc, 2)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class CM3F(CQT, FBank):
    channel_names = ("CQT", "MFCC", "FBank")

    def maps(self, wave: Wave) -> list[Map]:
        [cqt], [fbank] = CQT.maps(self, wave), FBank.maps(self, wave)
        return [cqt, cepstra(fbank), fbank]
