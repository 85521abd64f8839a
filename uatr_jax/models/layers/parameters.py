"""Initial parameters, drawn by NumPy.

`jax.random` compiles a kernel for every shape that it draws, which adds seconds to each start.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx


class Frozen(nnx.Variable):
    """A parameter that is not trained."""


def _generator(rngs: nnx.Rngs) -> np.random.Generator:
    return np.random.default_rng(np.asarray(jax.random.key_data(rngs.params())))


def uniform(shape: tuple[int, ...], bound: float, rngs: nnx.Rngs) -> nnx.Param:
    values = _generator(rngs).uniform(-bound, bound, shape)
    return nnx.Param(jax.device_put(values.astype(np.float32)))


def orthogonal(shape: tuple[int, int], rngs: nnx.Rngs) -> nnx.Param:
    left, _, right = np.linalg.svd(_generator(rngs).standard_normal(shape), full_matrices=False)
    return nnx.Param(jax.device_put((left @ right).astype(np.float32)))


def constant(shape: int | tuple[int, ...], value: float) -> jax.Array:
    return jax.device_put(np.full(shape, value, np.float32))


def floating(x: jax.Array) -> jax.Array:
    """Parameters are cast to the type of a layer's input, which must not round them to integers."""
    return x if jnp.issubdtype(x.dtype, jnp.inexact) else x.astype(np.float32)
