"""Normalisation layers. Statistics are float32 whatever the type of the input."""

from collections.abc import Sequence
from types import ModuleType
from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array, lax

from uatr_jax.models.layers import plain_norm
from uatr_jax.models.layers.parameters import Frozen, constant, floating
from uatr_jax.ops import cpu, reference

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
        x = floating(x)
        operations = _operations(x)
        if self.at_rest:
            return operations.normalise(self.activation, x, self.stored_terms, plus)
        # `normalise_batch` accounts for how the moments depend on the input.
        moments = lax.stop_gradient(moments or operations.moments(lax.stop_gradient(x)))
        mean, square = reference.shared(self.axis_name, moments)
        terms = [mean, square, self.scale[...], self.bias[...]]
        y = operations.normalise_batch(self.axis_name, self.activation, x, terms, plus)
        running = self.batches, self.mean, self.var
        updated = _updated([statistic[...] for statistic in running], mean, square)
        for statistic, value in zip(running, updated, strict=True):
            statistic.set_value(value)  # Assigning to `[...]` searches the whole trace so far.
        return y


class LayerNorm(nnx.Module):
    def __init__(self, channels: int) -> None:
        self.scale = nnx.Param(constant(channels, 1))
        self.bias = nnx.Param(constant(channels, 0))

    def __call__(self, x: Array) -> Array:
        x = floating(x)
        if cpu.usable(x):
            from uatr_jax.ops.cpu import layer_norm

            return layer_norm.normalise(x, self.scale[...], self.bias[...])
        return reference.layer_norm(x, self.scale[...], self.bias[...])


@jax.jit  # Layers of one width are traced once.
def _updated(running: Sequence[Array], mean: Array, square: Array) -> list[Array]:
    """The count of batches and the running mean and variance, after a batch of these moments."""
    batches, old_mean, old_var = running
    # A plain mean of the first batches, so that no trace of the initial values remains.
    share = jnp.maximum(1 / (batches + 1), 1 - MOMENTUM)
    var = reference.variance(mean, square)
    values = batches + 1, old_mean + share * (mean - old_mean), old_var + share * (var - old_var)
    return [jnp.full_like(old, new) for old, new in zip(running, values, strict=True)]


def _operations(x: Array) -> ModuleType:
    if not cpu.usable(x):
        return plain_norm
    from uatr_jax.ops.cpu import norm  # Imports Numba, which accelerators do not need.

    return norm
