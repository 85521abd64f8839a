"""Mixup, which takes two examples and changes their labels, and so is not in the list."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Key
from scipy import special

from uatr_jax.data.transforms import salts


def mixup(
    strength: float,
    own: Float[Array, "b *shape"],
    others: Float[Array, "b *shape"],
    keys: Key[Array, " b"],
) -> tuple[Float[Array, "b *shape"], Float[Array, " b"]]:
    """Mixup (Zhang et al. 2018), and each example's own share, which is the larger."""
    # By a table of quantiles: JAX's beta sampler takes seconds to compile.
    grid = np.linspace(0.5, 1, 256)
    draws = jax.vmap(
        lambda key: jax.random.randint(jax.random.fold_in(key, salts.MIXUP), (), 0, len(grid))
    )(keys)
    share = jnp.asarray(special.betaincinv(strength, strength, grid), jnp.float32)[draws]
    weight = share.reshape(-1, *[1] * (own.ndim - 1))
    return weight * own + (1 - weight) * others, share
