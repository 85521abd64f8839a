"""Takes a recorder's gain out of one clip."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

# The level is the deviation within stretches this long, which fades below 90 Hz. Infrasound can
# hold nine tenths of a clip's power, and each recorder's high-pass keeps another share of it.
STRETCH_S = 0.005
# Silence is raised no further than a clip of this power (-300 dB) would be.
FAINTEST = 1e-30


def at_unit_level(wave: Float[Array, " samples"], sample_rate: int) -> Float[Array, " samples"]:
    """The clip without its DC offset, over its own level."""
    length = min(round(STRETCH_S * sample_rate), len(wave))
    stretches = wave[: len(wave) // length * length].reshape(-1, length)
    means = stretches @ np.full(length, 1 / length, np.float32)
    offset = means.mean()
    fast = jnp.square(stretches - means[:, None]).mean(0).mean()
    # A trace of the slow part, or a clip with nothing else would be raised until it overflowed.
    power = fast + 1e-6 * jnp.square(means - offset).mean()
    return (wave - offset) * jax.lax.rsqrt(jnp.where(power > FAINTEST, power, FAINTEST))


def above_rounding(magnitudes: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """At most 100 dB below the largest, for features that are ratios of a spectrum's values.

    Above the band of a resampled recording there is only rounding, which is different at each gain.
    """
    return jnp.maximum(magnitudes, 1e-5 * magnitudes.max())
