"""The log-mel spectrogram that CLAP's fused model was trained on."""

import dataclasses
import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from uatr_jax.errors import UatrError
from uatr_jax.frontends.base import AudioFrontEnd, SampleRate
from uatr_jax.frontends.mel import MelBank, mel_frames, mel_power

RATE, N_FFT, HOP, SECONDS = 48_000, 1024, 480, 10
FRAMES = 1 + SECONDS * RATE // HOP
BANK = MelBank(RATE, N_FFT, bands=64, fmin=50.0, fmax=14_000.0, htk=True)
# A clip's level, -40 dB of full scale. Ship noise then has about -10 dB in a band, well within
# CLAP's training sound (-27 dB, give or take 33, by its first layer), and 60 dB above rounding.
LEVEL = 10 ** (-40 / 20)
# What rounding to 16 bits leaves in a bin. CLAP's training sound was so rounded, and had no less.
ROUNDING_POWER = 2.0**-30 / 12 * (3 / 8 * N_FFT)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CLAPMel(AudioFrontEnd):
    """`[samples] -> [64, 1001, 1]` in decibels: 10 s, filled as Transformers fills them.

    The clip is repeated as often as it fits whole, and silence follows. With `absolute_level` the
    numbers are those of Transformers' `ClapFeatureExtractor`. Otherwise the clip is brought to one
    level, and bands that a low sample rate left empty hold what a 16-bit file would have there.
    """

    sample_rate: SampleRate = RATE

    scaled_over = (1,)

    def __post_init__(self) -> None:
        if self.sample_rate != RATE:
            raise UatrError(
                f"CLAP was trained on sound at {RATE:,} Hz, and files at any rate are resampled to "
                f"that. Remove frontend.sample_rate, or set it to {RATE}."
            )

    @property
    def scales_itself(self) -> bool:
        return True

    @property
    def keeps_its_units(self) -> bool:
        return True

    @property
    def top_hz(self) -> float:
        return BANK.top_hz

    @property
    def channel_names(self) -> tuple[str, ...]:
        return ("FBank",)

    def transform(self, wave: Float[Array, " samples"]) -> Float[Array, "64 1001 1"]:
        if len(wave) > SECONDS * RATE:
            raise UatrError(
                f"CLAP hears {SECONDS} s at a time, and these clips have {len(wave) / RATE:g}. "
                f"Set data.clip_s to {SECONDS} or less; longer recordings are cut into such clips."
            )
        if self.absolute_level:
            power = _filled_mel_power(wave)
        else:
            rounding = mel_power(jnp.full((1, N_FFT // 2 + 1), ROUNDING_POWER), BANK)
            power = LEVEL**2 * _filled_mel_power(wave) + rounding
        return (jnp.log(jnp.maximum(power, 1e-10)) * (10 / np.log(10)))[..., None]


def _filled_mel_power(wave: Float[Array, " samples"]) -> Float[Array, "64 1001"]:
    repeated = jnp.tile(wave, SECONDS * RATE // len(wave))
    filled = jnp.pad(repeated, (0, SECONDS * RATE - len(repeated)))
    mirrored = jnp.pad(filled, N_FFT // 2, mode="reflect")

    def frames(start: int, stop: int) -> Float[Array, "64 count"]:
        samples = mirrored[start * HOP : (stop - 1) * HOP + N_FFT]
        return mel_frames(samples, BANK, HOP, 0, stop - start)

    # If the clip is a whole number of hops, the frames that lie within its repeats repeat too.
    period, rest = divmod(len(wave), HOP)
    first, stop = math.ceil(N_FFT / 2 / HOP), (len(repeated) - N_FFT // 2) // HOP + 1
    if rest or stop <= first + period:
        return frames(0, FRAMES)
    same = np.r_[:first, first + np.arange(stop - first) % period]
    start = jnp.take(frames(0, first + period), same, axis=1, mode="clip")
    return jnp.hstack([start, frames(stop, FRAMES)])
