"""Transforms of a clip's samples."""

from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int16, Key
from pydantic import Field, PositiveFloat
from scipy.fft import next_fast_len

from uatr_jax.config.augment import SnrRange
from uatr_jax.config.fields import Text
from uatr_jax.data import responses
from uatr_jax.data.transforms.marks import on_waveforms

Wave = Float[Array, " samples"]
Stretches = Int16[Array, "stretches longer"]

CROSSFADE_S = 0.05
# A filter settles within this much mirrored sound, which is added at each end of a clip.
MIRRORED_S = 0.1
# In steps of 16 bits, squared. A fainter piece of a stretch is mostly rounding, and stays faint.
FAINTEST_BACKGROUND = 16.0


def _symmetric(key: Key[Array, ""], most: float) -> Float[Array, ""]:
    return jax.random.uniform(key, minval=-most, maxval=most)


@on_waveforms
def time_shift(
    key: Key[Array, ""], wave: Wave, sample_rate: int, *, max_s: PositiveFloat | None = None
) -> Wave:
    """Shifts the clip in a circle, by up to `max_s` either way, or by any amount.

    Its end fades into its start at constant power, so neither a click nor a gap marks the join.
    """
    fade = min(round(CROSSFADE_S * sample_rate), len(wave) // 4)
    period = len(wave) - fade
    angles = np.pi / 2 * np.sin(np.linspace(0, np.pi / 2, fade, dtype=np.float32)) ** 2
    offset = wave.mean()  # Unlike sound, it is the same at both ends, and would add up.
    join = (
        offset + np.cos(angles) * (wave[period:] - offset) + np.sin(angles) * (wave[:fade] - offset)
    )
    loop = jnp.concatenate([join, wave[fade:period], join, wave[fade:period], join])
    most = period // 2 if max_s is None else min(round(max_s * sample_rate), period // 2)
    shift = jnp.rint(_symmetric(key, most)).astype(int)
    return jax.lax.dynamic_slice_in_dim(loop, -shift % period, len(wave))


@on_waveforms
def gain(
    key: Key[Array, ""], wave: Wave, *, max_db: Annotated[float, Field(gt=0, le=60)] = 6.0
) -> Wave:
    """Makes the clip louder or fainter by up to `max_db`."""
    return wave * 10 ** (_symmetric(key, max_db) / 20)


@on_waveforms
def tilt(
    key: Key[Array, ""],
    wave: Wave,
    sample_rate: int,
    *,
    max_db_per_octave: Annotated[float, Field(gt=0, le=6)] = 3.0,
) -> Wave:
    """Tilts the spectrum up or down, as another hydrophone would, and keeps the RMS level."""
    lead = round(MIRRORED_S * sample_rate)
    length = next_fast_len(len(wave) + 2 * lead, real=True)
    # An FFT joins its input's ends with a click, which must fall outside the clip.
    padded = jnp.pad(wave - wave.mean(), (lead, length - lead - len(wave)), "reflect")
    hertz = np.fft.rfftfreq(length, 1 / sample_rate).astype(np.float32)
    response = responses.tilt(_symmetric(key, max_db_per_octave), hertz)
    tilted = jnp.fft.irfft(jnp.fft.rfft(padded) * response, length)[lead : lead + len(wave)]
    level = tilted.std()
    return (tilted - tilted.mean()) * (wave.std() / jnp.where(level > 0, level, 1))


@on_waveforms
def background(
    key: Key[Array, ""],
    wave: Wave,
    stretches: Stretches,
    *,
    path: Text = "",
    snr_db: SnrRange = (0.0, 30.0),
    probability: Annotated[float, Field(gt=0, le=1)] = 1.0,
    memory_mb: PositiveFloat = 256.0,
) -> Wave:
    """Adds a random piece of the recordings in `path`, at a ratio of powers within `snr_db`.

    `backgrounds.load` makes `stretches` of them, which take at most `memory_mb`.
    """
    which, where, height, chance = jax.random.uniform(key, (4,))  # Each call is slow to compile.
    row = (which * len(stretches)).astype(int)
    start = (where * (stretches.shape[1] - len(wave) + 1)).astype(int)
    [noise] = jax.lax.dynamic_slice(stretches, (row, start), (1, len(wave))).astype(wave.dtype)
    ratio_db = snr_db[0] + height * (snr_db[1] - snr_db[0])
    level = wave.std() * 10 ** (-ratio_db / 20) * (chance < probability)
    scale = level * jax.lax.rsqrt(jnp.maximum(noise.var(), FAINTEST_BACKGROUND))
    return wave + scale * (noise - noise.mean())
