"""Normalisation layers. Statistics are float32 whatever the type of the input."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array, lax

from uatr_jax.models.layers.parameters import constant

EPSILON = 1e-5
# Flax's default of 0.99 lags too far behind a short run.
MOMENTUM = 0.9


class BatchNorm(nnx.Module):
    """BatchNorm over all but the last axis, and over the devices along `axis_name` once set."""

    def __init__(self, channels: int) -> None:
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
            return _normalise(x, self.mean[...], self.var[...], scale, bias)
        y, *statistics = _normalise_batch(self.axis_name, x, scale, bias)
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
        return _normalise(x, mean, var, self.scale[...], self.bias[...])


def _normalise(x: Array, mean: Array, var: Array, scale: Array, bias: Array) -> Array:
    return ((x - mean) * (lax.rsqrt(var + EPSILON) * scale) + bias).astype(x.dtype)


def _across_devices(axis_name: str | None, means: Any) -> Any:
    return lax.pmean(means, axis_name) if axis_name else means


def _channel_means(*arrays: Array) -> tuple[Array, ...]:
    return tuple(array.reshape(-1, array.shape[-1]).mean(0) for array in arrays)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _normalise_batch(
    axis_name: str | None, x: Array, scale: Array, bias: Array
) -> tuple[Array, Array, Array]:
    wide = x.astype(scale.dtype)
    mean, square = _across_devices(axis_name, _channel_means(wide, wide * wide))
    var = jnp.maximum(square - mean * mean, 0)
    return _normalise(x, mean, var, scale, bias), mean, var


def _forward(axis_name: str | None, x: Array, scale: Array, bias: Array) -> tuple[Any, Any]:
    y, mean, var = _normalise_batch(axis_name, x, scale, bias)
    return (y, mean, var), (x, scale, mean, var)


def _backward(axis_name: str | None, saved: Any, cotangents: Any) -> tuple[Array, Array, Array]:
    """Two sums and one pass over the input, where automatic differentiation takes five sums."""
    x, scale, mean, var = saved
    dy = cotangents[0].astype(scale.dtype)
    inverse_std = lax.rsqrt(var + EPSILON)
    centred = x - mean
    local = _channel_means(dy, dy * centred)
    shift, tilt = _across_devices(axis_name, local)
    dx = (dy - shift - centred * (tilt * inverse_std**2)) * (scale * inverse_std)
    count = x.size // x.shape[-1]
    return dx.astype(x.dtype), count * local[1] * inverse_std, count * local[0]


_normalise_batch.defvjp(_forward, _backward)
