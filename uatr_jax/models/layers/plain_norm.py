"""The passes of BatchNorm in plain JAX. `kernels.norm` has the same four for x86 CPUs.

`terms` are each channel's mean, mean square (or variance, if `central`), scale and bias.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from uatr_jax.kernels import EPSILON


def variance(mean: Array, square: Array) -> Array:
    return jnp.maximum(square - mean * mean, 0)


def _by_channel(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


def _inverse_std(terms: Sequence[Array], central: bool = False) -> Array:
    return lax.rsqrt((terms[1] if central else variance(*terms[:2])) + EPSILON)


def _before_activation(
    x: Array, terms: Sequence[Array], plus: Array | None, central: bool = False
) -> Array:
    mean, _, scale, bias = terms
    u = (x - mean) * (scale * _inverse_std(terms, central)) + bias
    return u if plus is None else u + plus


def _pulled_back(dy: Array, u: Array, activation: str) -> Array:
    return jax.vjp(getattr(jax.nn, activation), u)[1](dy.astype(u.dtype))[0]


def moments(x: Array) -> list[Array]:
    wide = _by_channel(x).astype(jnp.promote_types(x.dtype, jnp.float32))
    return [wide.mean(0), (wide * wide).mean(0)]


def normalise(
    x: Array, terms: Sequence[Array], plus: Array | None, activation: str, central: bool = False
) -> Array:
    return getattr(jax.nn, activation)(_before_activation(x, terms, plus, central)).astype(x.dtype)


def gradient_sums(
    x: Array, dy: Array, terms: Sequence[Array], plus: Array | None, activation: str
) -> tuple[Array, Array, Array]:
    """The gradients of the shortcut (or `dy` itself, without one), the bias and the scale."""
    du = _pulled_back(dy, _before_activation(x, terms, plus), activation)
    products = _by_channel(du * (x - terms[0])).sum(0) * _inverse_std(terms)
    return dy if plus is None else du.astype(x.dtype), _by_channel(du).sum(0), products


def input_gradient(
    x: Array,
    dy: Array,
    terms: Sequence[Array],
    sums: Sequence[Array],
    activation: str,
    in_place: bool,
) -> Array:
    du, inverse_std = (
        _pulled_back(dy, _before_activation(x, terms, None), activation),
        _inverse_std(terms),
    )
    shift, tilt = (total / (x.size // x.shape[-1]) for total in sums)
    return ((du - shift - (x - terms[0]) * (tilt * inverse_std)) * (terms[2] * inverse_std)).astype(
        x.dtype
    )
