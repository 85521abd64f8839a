"""Initial parameters, drawn by NumPy.

`jax.random` compiles a kernel for every shape that it draws, which adds seconds to each start.
"""

import jax
import numpy as np
from flax import nnx


def uniform(shape: tuple[int, ...], bound: float, rngs: nnx.Rngs) -> nnx.Param:
    generator = np.random.default_rng(np.asarray(jax.random.key_data(rngs.params())))
    return nnx.Param(jax.device_put(generator.uniform(-bound, bound, shape).astype(np.float32)))


def constant(shape: int | tuple[int, ...], value: float) -> jax.Array:
    return jax.device_put(np.full(shape, value, np.float32))
