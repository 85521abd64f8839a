"""Normalisation layers. Statistics are float32 whatever the type of the input."""

import functools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array, lax

from uatr_jax import backend, kernels
from uatr_jax.models.layers import plain_norm
from uatr_jax.models.layers.parameters import Frozen, constant

Activation = Literal["identity", "relu", "silu", "relu6", "hard_swish"]

# Flax's default of 0.99 lags too far behind a short run.
MOMENTUM = 0.9


class BatchNorm(nnx.Module):
    """BatchNorm over all but the last axis, and over the devices along `axis_name` once set.

    It takes the activation that follows, because one pass over memory can do both.
    """

    def __init__(
        self, channels: int, activation: Activation = "identity", scaled: bool = True
    ) -> None:
        self.activation = activation
        self.scale = (nnx.Param if scaled else nnx.BatchStat)(constant(channels, 1))
        self.bias = nnx.Param(constant(channels, 0))
        self.mean = nnx.BatchStat(constant(channels, 0))
        self.var = nnx.BatchStat(constant(channels, 1))
        self.batches = nnx.BatchStat(constant((), 0))
        self.use_running_average = False
        self.axis_name: str | None = None

    @property
    def at_rest(self) -> bool:
        return self.use_running_average or isinstance(self.bias, Frozen)

    @property
    def stored_terms(self) -> list[Array]:
        return [self.mean[...], self.var[...], self.scale[...], self.bias[...]]

    def __call__(
        self, x: Array, plus: Array | None = None, moments: Sequence[Array] | None = None
    ) -> Array:
        """`plus` is added before the activation. `moments` are those of `x`, if already known."""
        if self.at_rest:
            fast, plain = (
                functools.partial(passes.normalise, activation=self.activation, central=True)
                for passes in (_passes(x), plain_norm)
            )
            return with_gradient_of(plain, fast)(x, self.stored_terms, plus)
        # `_backward` accounts for how the moments depend on the input.
        moments = _shared(
            self.axis_name, lax.stop_gradient(moments or _passes(x).moments(lax.stop_gradient(x)))
        )
        terms = [*moments, self.scale[...], self.bias[...]]
        y = _normalise_batch(self.axis_name, self.activation, x, terms, plus)
        statistics = moments[0], plain_norm.variance(*moments)
        # A plain mean of the first batches, so that no trace of the initial values remains.
        self.batches[...] += 1
        share = jnp.maximum(1 / self.batches[...], 1 - MOMENTUM)
        for running, seen in zip((self.mean, self.var), statistics, strict=True):
            running[...] += share * (seen - running[...])
        return y


class LayerNorm(nnx.Module):
    def __init__(self, channels: int) -> None:
        self.scale = nnx.Param(constant(channels, 1))
        self.bias = nnx.Param(constant(channels, 0))

    def __call__(self, x: Array) -> Array:
        if kernels.usable(x):
            from uatr_jax.kernels import layer_norm

            return layer_norm.normalise(x, self.scale[...], self.bias[...])
        wide = x.astype(self.scale.dtype)
        terms = (
            wide.mean(-1, keepdims=True),
            wide.var(-1, keepdims=True),
            self.scale[...],
            self.bias[...],
        )
        return plain_norm.normalise(x, terms, None, "identity", central=True)


def _passes(x: Array) -> ModuleType:
    if not kernels.usable(x):
        return plain_norm
    from uatr_jax.kernels import norm  # Imports Numba, which accelerators do not need.

    return norm


def with_gradient_of(
    plain: Callable[..., Array], fast: Callable[..., Array]
) -> Callable[..., Array]:
    """`fast`, which has no gradient, unless a gradient is taken."""
    if backend.name() != "cpu":
        return plain
    function: Any = jax.custom_vjp(lambda *given: fast(*given))
    function.defvjp(lambda *given: jax.vjp(plain, *given), lambda pull_back, dy: pull_back(dy))
    return function


def _shared(axis_name: str | None, values: Any) -> Any:
    return lax.pmean(values, axis_name) if axis_name else values


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _normalise_batch(
    axis_name: str | None, activation: str, x: Array, terms: list[Array], plus: Array | None
) -> Array:
    return _passes(x).normalise(x, terms, plus, activation)


def _backward(axis_name: str | None, activation: str, saved: Any, dy: Array) -> tuple[Any, ...]:
    """Two passes over the input, where automatic differentiation takes five sums."""
    x, terms, plus = saved
    alone = plus is None
    dy, dbias, dscale = _passes(x).gradient_sums(x, dy, terms, plus, activation)
    sums = _shared(axis_name, [dbias, dscale])
    dx = _passes(x).input_gradient(x, dy, terms, sums, activation if alone else "identity", alone)
    return dx, [None, None, dscale, dbias], None if alone else dy


_normalise_batch.defvjp(lambda *given: (_normalise_batch(*given), given[2:]), _backward)
