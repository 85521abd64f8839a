"""Normalisation layers. Statistics are float32 whatever the type of the input."""

import functools
from types import ModuleType
from typing import Any, Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array, lax

from uatr_jax import kernels
from uatr_jax.models.layers import plain_norm
from uatr_jax.models.layers.parameters import constant

Activation = Literal["identity", "relu", "silu", "relu6", "hard_swish"]

EPSILON = 1e-5
# Flax's default of 0.99 lags too far behind a short run.
MOMENTUM = 0.9


class BatchNorm(nnx.Module):
    """BatchNorm over all but the last axis, and over the devices along `axis_name` once set.

    It takes the activation that follows, because one pass over memory can do both.
    """

    def __init__(self, channels: int, activation: Activation = "identity") -> None:
        self.activation = activation
        self.scale = nnx.Param(constant(channels, 1))
        self.bias = nnx.Param(constant(channels, 0))
        self.mean = nnx.BatchStat(constant(channels, 0))
        self.var = nnx.BatchStat(constant(channels, 1))
        self.batches = nnx.BatchStat(constant((), 0))
        self.use_running_average = False
        self.axis_name: str | None = None

    def __call__(self, x: Array) -> Array:
        scale, bias = self.scale[...], self.bias[...]
        if self.use_running_average:
            gain = scale * lax.rsqrt(self.var[...] + EPSILON)
            return _normalise_fixed(self.activation, x, self.mean[...], gain, bias)
        y, *statistics = _normalise_batch(self.axis_name, self.activation, x, scale, bias)
        # A plain mean of the first batches, so that no trace of the initial values remains.
        self.batches[...] += 1
        share = jnp.maximum(1 / self.batches[...], 1 - MOMENTUM)
        for running, seen in zip((self.mean, self.var), statistics, strict=True):
            running[...] += share * (lax.stop_gradient(seen) - running[...])
        return y


class LayerNorm(nnx.Module):
    def __init__(self, channels: int) -> None:
        self.scale = nnx.Param(constant(channels, 1))
        self.bias = nnx.Param(constant(channels, 0))

    def __call__(self, x: Array) -> Array:
        wide = x.astype(self.scale.dtype)
        mean, var = wide.mean(-1, keepdims=True), wide.var(-1, keepdims=True)
        gain = self.scale[...] * lax.rsqrt(var + EPSILON)
        return plain_norm.normalise(x, mean, gain, self.bias[...], "identity")


def _passes(x: Array) -> ModuleType:
    if not kernels.usable(x):
        return plain_norm
    from uatr_jax.kernels import norm  # Imports Numba, which accelerators do not need.

    return norm


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _normalise_fixed(activation: str, x: Array, mean: Array, gain: Array, bias: Array) -> Array:
    return _passes(x).normalise(x, mean, gain, bias, activation)


@_normalise_fixed.defjvp
def _fixed_tangents(activation: str, primals: Any, tangents: Any) -> Any:
    plain = functools.partial(plain_norm.normalise, activation=activation)
    return jax.jvp(plain, primals, tangents)


def _means(axis_name: str | None, sums: Array, x: Array) -> Array:
    means = sums / (x.size // x.shape[-1])
    return lax.pmean(means, axis_name) if axis_name else means


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _normalise_batch(
    axis_name: str | None, activation: str, x: Array, scale: Array, bias: Array
) -> tuple[Array, Array, Array]:
    mean, square = _means(axis_name, _passes(x).moments(x), x)
    var = jnp.maximum(square - mean * mean, 0)
    gain = scale * lax.rsqrt(var + EPSILON)
    return _passes(x).normalise(x, mean, gain, bias, activation), mean, var


def _forward(
    axis_name: str | None, activation: str, x: Array, scale: Array, bias: Array
) -> tuple[Any, Any]:
    y, mean, var = _normalise_batch(axis_name, activation, x, scale, bias)
    return (y, mean, var), (x, scale, bias, mean, var)


def _backward(
    axis_name: str | None, activation: str, saved: Any, cotangents: Any
) -> tuple[Array, Array, Array]:
    """Two sums and one pass over the input, where automatic differentiation takes five sums."""
    x, scale, bias, mean, var = saved
    inverse_std = lax.rsqrt(var + EPSILON)
    gain = scale * inverse_std
    du, sums = _passes(x).gradient_sums(x, cotangents[0], mean, gain, bias, activation)
    shift, tilt = _means(axis_name, sums, x)
    dx = _passes(x).input_gradient(x, du, mean, gain, shift, tilt * inverse_std**2)
    return dx, sums[1] * inverse_std, sums[0]


_normalise_batch.defvjp(_forward, _backward)
