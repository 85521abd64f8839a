"""Framing, filtering and decibels for one clip."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from uatr_jax.ops.signal import frames


def correlate(
    wave: Float[Array, " samples"], filters: Float[np.ndarray, "taps n"], hop: int, count: int
) -> Float[Array, "count n"]:
    """Applies each filter centred on every `hop`-th sample, as one matrix product."""
    taps, outputs = filters.shape
    # Frames that mostly overlap share a row, which saves copying and widens the product.
    together = max(1, min(128 // outputs, taps // (4 * hop) if outputs > 1 else 32))
    bank = np.zeros((taps + (together - 1) * hop, together, outputs), np.float32)
    for index in range(together):
        bank[index * hop : index * hop + taps, index] = filters
    rows = frames(wave, len(bank), together * hop, taps // 2, -(-count // together))
    return (rows @ bank.reshape(len(bank), -1)).reshape(-1, outputs)[:count]


def decibels(power: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """`librosa.power_to_db` with its defaults: at most 80 dB below this clip's own peak."""
    floor = jnp.maximum(power.max() * 1e-8, 1e-10)
    return jnp.log(jnp.maximum(power, floor)) * (10 / np.log(10))


def root(power: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The square root, with a gradient of 0 and not NaN where there is nothing."""
    return jnp.sqrt(jnp.where(power > 0, power, 0))


def over(values: Array, size: Array) -> Array:
    """`values / size` for a size that may be 0, as in silence, where the gradient is 0."""
    # The gradient divides by the size's square, which must not underflow.
    return values / (jnp.where(size > 1e-18, size, jax.lax.stop_gradient(size)) + 1e-20)
