"""Dropout, with a key for each example."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from uatr_jax.types import Keys


def dropout(
    x: Float[Array, "b *shape"], rate: float, keys: Keys, salt: int
) -> Float[Array, "b *shape"]:
    """Layers that share `keys` need different `salt`s. The rate is rounded down to 256ths."""
    threshold = int(256 * rate)
    if keys is None or not threshold:
        return x
    size = x[0].size

    def random_bytes(key: Array) -> Array:  # Four from each draw, which is the costly part.
        words = jax.random.bits(jax.random.fold_in(key, salt), (-(-size // 4),), jnp.uint32)
        return words.view(jnp.uint8)[:size].reshape(x.shape[1:])

    return jnp.where(jax.vmap(random_bytes)(keys) >= threshold, x * (256 / (256 - threshold)), 0)
