"""The activations in `batch_norm.ACTIVATIONS`, by their place there, and their gradients."""

import math

from uatr_jax.ops.batch_norm import ACTIVATIONS
from uatr_jax.ops.cpu.simd import LOG2_E, Vector, clip, exp2, if_less, kernel, sigmoid

_IDENTITY, _RELU, _SILU, _RELU6, _HARD_SWISH, _EXACT_GELU = range(len(ACTIVATIONS))
_PEAK_DENSITY = 1 / math.sqrt(2 * math.pi)


@kernel
def _normal(u: Vector) -> tuple[Vector, Vector]:
    """The normal distribution and its density, to 1e-7 (Abramowitz and Stegun, 26.2.17)."""
    exponent = u * u * (-LOG2_E / 2)
    density = exp2(if_less(exponent, -100.0, -100.0, exponent)) * _PEAK_DENSITY
    t = 1.0 / (if_less(u, 0.0 - u, 0.0 - u, u) * 0.2316419 + 1.0)
    series = (((t * 1.330274429 - 1.821255978) * t + 1.781477937) * t - 0.356563782) * t
    tail = (series + 0.319381530) * t * density
    return if_less(u, 0.0, tail, 1.0 - tail), density


@kernel
def activated(u: Vector, activation: int) -> Vector:
    if activation == _IDENTITY:
        return u
    if activation == _RELU:
        return if_less(u, 0.0, 0.0, u)
    if activation == _SILU:
        return u * sigmoid(u)
    if activation == _RELU6:
        return clip(u, 0.0, 6.0)
    if activation == _HARD_SWISH:
        return u * clip(u * (1 / 6) + 0.5, 0.0, 1.0)
    return u * _normal(u)[0]


@kernel
def pulled_back(dy: Vector, u: Vector, activation: int) -> Vector:
    if activation == _IDENTITY:
        return dy
    if activation == _RELU:
        return if_less(0.0, u, dy, 0.0)
    if activation == _SILU:
        gate = sigmoid(u)
        return dy * (gate + gate * (u - u * gate))
    if activation == _RELU6:
        return if_less(0.0, u, if_less(u, 6.0, dy, 0.0), 0.0)
    if activation == _HARD_SWISH:
        return if_less(-3.0, u, if_less(u, 3.0, dy * (u * (1 / 3) + 0.5), dy), 0.0)
    below, density = _normal(u)
    return dy * (below + u * density)
