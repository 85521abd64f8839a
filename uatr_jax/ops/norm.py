"""BatchNorm with the shortcut and activation that follow it, and LayerNorm."""

from collections.abc import Sequence
from types import ModuleType

from jax import Array, lax

from uatr_jax.ops import cpu, plain_norm, reference
from uatr_jax.ops.reference import Norm


def _passes(x: Array) -> ModuleType:
    return cpu.kernels("norm") if cpu.usable(x) else plain_norm


def moments(x: Array) -> list[Array]:
    """Each channel's mean and mean square. `normalise_batch` accounts for their gradient."""
    return _passes(x).moments(lax.stop_gradient(x))


def normalise(settings: Norm, x: Array, terms: Sequence[Array], plus: Array | None) -> Array:
    """By stored `terms`: each channel's mean, variance, scale and bias."""
    return _passes(x).normalise(settings, x, terms, plus)


def normalise_batch(settings: Norm, x: Array, terms: Sequence[Array], plus: Array | None) -> Array:
    """By the batch. `terms` are the `moments` of `x` over all devices, then the scale and bias."""
    return _passes(x).normalise_batch(settings, x, terms, plus)


def layer_norm(epsilon: float, x: Array, scale: Array, bias: Array) -> Array:
    normalise = cpu.kernels("layer_norm").normalise if cpu.usable(x) else reference.layer_norm
    return normalise(epsilon, x, scale, bias)
