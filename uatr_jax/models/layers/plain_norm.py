"""The passes of BatchNorm in plain JAX. `kernels.norm` has the same four for x86 CPUs."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array


def _function(activation: str) -> Callable[[Array], Array]:
    return getattr(jax.nn, activation)


def _channel_sums(*arrays: Array) -> Array:
    return jnp.stack([array.reshape(-1, array.shape[-1]).sum(0) for array in arrays])


def moments(x: Array) -> Array:
    wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    return _channel_sums(wide, wide * wide)


def normalise(x: Array, mean: Array, gain: Array, bias: Array, activation: str) -> Array:
    return _function(activation)((x - mean) * gain + bias).astype(x.dtype)


def gradient_sums(
    x: Array, dy: Array, mean: Array, gain: Array, bias: Array, activation: str
) -> tuple[Array, Array]:
    """The gradient before the activation, its sum, and that of its product with `x - mean`."""
    centred = x - mean
    [du] = jax.vjp(_function(activation), centred * gain + bias)[1](dy.astype(gain.dtype))
    return du, _channel_sums(du, du * centred)


def input_gradient(
    x: Array, du: Array, mean: Array, gain: Array, shift: Array, tilt: Array
) -> Array:
    return ((du - shift - (x - mean) * tilt) * gain).astype(x.dtype)
