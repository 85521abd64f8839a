"""BatchNorm in plain JAX. `cpu.norm` has the same three operations for x86 CPUs.

In the passes, `terms` are each channel's mean, mean square, scale and bias.
"""

from collections.abc import Sequence

import jax
from jax import Array, lax

from uatr_jax.ops import batch_norm, reference
from uatr_jax.ops.reference import Norm


def _by_channel(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


def _with_variance(terms: Sequence[Array]) -> list[Array]:
    mean, square, scale, bias = terms
    return [mean, reference.variance(mean, square), scale, bias]


def _pulled_back(
    settings: Norm, x: Array, dy: Array, terms: Sequence[Array], plus: Array | None
) -> tuple[Array, Array]:
    """The gradient before the activation, and each channel's inverse standard deviation."""
    terms = _with_variance(terms)
    u = reference.before_activation(settings.epsilon, x, terms, plus)
    [du] = jax.vjp(reference.activation(settings.activation), u)[1](dy.astype(u.dtype))
    return du, lax.rsqrt(terms[1] + settings.epsilon)


def _normalise(settings: Norm, x: Array, terms: Sequence[Array], plus: Array | None) -> Array:
    return reference.normalise(settings, x, _with_variance(terms), plus)


def _gradient_sums(
    settings: Norm, x: Array, dy: Array, terms: Sequence[Array], plus: Array | None
) -> tuple[Array, Array, Array]:
    """The gradients of the shortcut (or `dy` itself, without one), the bias and the scale."""
    du, inverse_std = _pulled_back(settings, x, dy, terms, plus)
    products = _by_channel(du * (x - terms[0])).sum(0) * inverse_std
    return dy if plus is None else du.astype(x.dtype), _by_channel(du).sum(0), products


def _input_gradient(
    settings: Norm,
    x: Array,
    dy: Array,
    terms: Sequence[Array],
    sums: Sequence[Array],
    in_place: bool,
) -> Array:
    du, inverse_std = _pulled_back(settings, x, dy, terms, None)
    shift, tilt = (total / (x.size // x.shape[-1]) for total in sums)
    dx = (du - shift - (x - terms[0]) * (tilt * inverse_std)) * (terms[2] * inverse_std)
    return dx.astype(x.dtype)


moments, normalise = reference.moments, reference.normalise
normalise_batch = batch_norm.in_training(
    _normalise, _gradient_sums, _input_gradient, in_kernels=False
)
