"""Initialisers for Flax's layers that draw with NumPy.

`jax.random` compiles a kernel for every shape that it draws, which adds seconds to each start.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

Shape = Sequence[int]
Initialiser = Callable[..., Array]


def _drawing(draw: Callable[[np.random.Generator, Shape], np.ndarray]) -> Initialiser:
    def initialise(key: Array, shape: Shape, dtype: Any = np.float32) -> Array:
        generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        return jax.device_put(draw(generator, shape).astype(dtype))

    return initialise


def uniform(bound: float) -> Initialiser:
    return _drawing(lambda generator, shape: generator.uniform(-bound, bound, shape))


def fan_in(gain: float = 1.0) -> Initialiser:
    """PyTorch's default: uniform, up to `gain` over the root of a unit's inputs."""

    def draw(generator: np.random.Generator, shape: Shape) -> np.ndarray:
        bound = gain * math.prod(shape[:-1]) ** -0.5
        return generator.uniform(-bound, bound, shape)

    return _drawing(draw)


@_drawing
def glorot(generator: np.random.Generator, shape: Shape) -> np.ndarray:
    """Keras's default."""
    *taps, inputs, outputs = shape
    bound = (6 / (math.prod(taps) * (inputs + outputs))) ** 0.5
    return generator.uniform(-bound, bound, shape)


@_drawing
def orthogonal(generator: np.random.Generator, shape: Shape) -> np.ndarray:
    left, _, right = np.linalg.svd(generator.standard_normal(shape), full_matrices=False)
    return left @ right


def zeros(_key: Array | None, shape: Shape, dtype: Any = np.float32) -> Array:
    return jax.device_put(np.zeros(shape, dtype))


def ones(_key: Array | None, shape: Shape, dtype: Any = np.float32) -> Array:
    return jax.device_put(np.ones(shape, dtype))
