"""What each operation computes, in plain JAX. These define its shapes, errors and derivatives.

BatchNorm's `terms` are each channel's mean, variance, scale and bias. Statistics are at least
float32 whatever the type of the input.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from uatr_jax.ops.geometry import Geometry
from uatr_jax.ops.shifted_windows import APART, ShiftedWindows

# The only layout that XLA hands to its fast CPU kernel from inside a loop.
LAYOUT = ("NHWC", "HWIO", "NHWC")
SIMAM_LAMBDA = 1e-4


@dataclasses.dataclass(frozen=True)
class Norm:
    """BatchNorm's settings, with the name of the `activation` that follows it."""

    activation: str = "identity"
    epsilon: float = 1e-5
    axis_name: str | None = None
    """The devices that share a batch's statistics."""


@jax.jit  # As the activations in `jax.nn` are, so that it is one equation of a trace.
def exact_gelu(x: Array) -> Array:
    """The GELU activation without the tanh approximation, which the fast path joins to a layer.

    Args:
        x: an array of any shape.

    Returns:
        Each value times the standard normal distribution at that value.

    Example:
        >>> from uatr_jax.models.layers import gelu
        >>> round(float(gelu(1.0)), 4)
        0.8413
    """
    return jax.nn.gelu(x, approximate=False)


def activation(name: str) -> Callable[[Array], Array]:
    return exact_gelu if name == "exact_gelu" else getattr(jax.nn, name)


def activate(name: str, y: Array, bias: Array, plus: Array | None) -> Array:
    return activation(name)(y + bias if plus is None else y + bias + plus)


def convolve(geometry: Geometry, x: Array, kernel: Array) -> Array:
    return lax.conv_general_dilated(
        x,
        kernel,
        geometry.strides,
        geometry.padding,
        rhs_dilation=geometry.dilations,
        dimension_numbers=LAYOUT,
        feature_group_count=geometry.groups,
    )


def _widened(x: Array) -> Array:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def moments(x: Array) -> list[Array]:
    """Each channel's mean and mean square."""
    wide = _widened(x.reshape(-1, x.shape[-1]))
    return [wide.mean(0), (wide * wide).mean(0)]


def variance(mean: Array, square: Array) -> Array:
    return jnp.maximum(square - mean * mean, 0)


def shared(axis_name: str | None, values: Any) -> Any:
    """The mean over the devices along an axis, if there is one."""
    return lax.pmean(values, axis_name) if axis_name else values


def before_activation(
    epsilon: float, x: Array, terms: Sequence[Array], plus: Array | None
) -> Array:
    mean, var, scale, bias = terms
    u = (x - mean) * (scale * lax.rsqrt(var + epsilon)) + bias
    return u if plus is None else u + plus


def normalise(settings: Norm, x: Array, terms: Sequence[Array], plus: Array | None) -> Array:
    u = before_activation(settings.epsilon, x, terms, plus)
    return activation(settings.activation)(u).astype(x.dtype)


def normalise_batch(settings: Norm, x: Array, terms: Sequence[Array], plus: Array | None) -> Array:
    """By the statistics of `x`. The first two `terms` are its `moments`, for a faster form."""
    mean, square = shared(settings.axis_name, moments(x))
    return normalise(settings, x, [mean, variance(mean, square), *terms[2:]], plus)


def layer_norm(epsilon: float, x: Array, scale: Array, bias: Array) -> Array:
    wide = _widened(x)
    terms = wide.mean(-1, keepdims=True), wide.var(-1, keepdims=True), scale, bias
    return normalise(Norm(epsilon=epsilon), x, terms, None)


def _pool(first: float, combine: Any, window: Geometry, x: Array) -> Array:
    padding = [(0, 0), *window.padding, (0, 0)]
    return lax.reduce_window(
        x, first, combine, (1, *window.size, 1), (1, *window.strides, 1), padding
    )


def max_pool(window: Geometry, x: Array) -> Array:
    return _pool(-np.inf, lax.max, window, x)


def sum_pool(window: Geometry, x: Array) -> Array:
    return _pool(0.0, lax.add, window, x)


def convolve_and_pool(size: int, x: Array, kernel: Array) -> Array:
    """Along a row, without padding."""
    return max_pool(Geometry.tiles((1, size)), convolve(Geometry((1, kernel.shape[1])), x, kernel))


def attend_by_head(query: Array, key: Array, value: Array, bias: Array | None = None) -> Array:
    """Each is `[..., tokens, depth]`."""
    logits = _widened(query @ (key * query.shape[-1] ** -0.5).mT)
    weights = jax.nn.softmax(logits if bias is None else logits + bias)
    return weights.astype(value.dtype) @ value


def split_heads(heads: int, tokens: Array) -> Array:
    return tokens.reshape(*tokens.shape[:2], heads, -1).swapaxes(1, 2)


def join_heads(by_head: Array) -> Array:
    return lax.collapse(by_head.swapaxes(1, 2), 2)


def attend(heads: int, query: Array, key: Array, value: Array) -> Array:
    """Each is `[batch, tokens, heads * depth]`."""
    return join_heads(attend_by_head(*(split_heads(heads, part) for part in (query, key, value))))


def attend_to_self(heads: int, joined: Array) -> Array:
    """The queries, keys and values lie side by side on the last axis."""
    return attend(heads, *jnp.split(joined, 3, axis=-1))


def attend_in_windows(windows: ShiftedWindows, joined: Array, bias: Array) -> Array:
    """`joined` is a padded map. `bias`, of shape `[heads, queries, keys]`, adds to the logits."""
    parts = jnp.split(windows.split(joined), 3, axis=-1)
    query, key, value = (split_heads(len(bias), part) for part in parts)
    regions = windows.regions()
    apart = np.float32(APART) * (regions[:, None, :, None] != regions[:, None, None, :])
    mixed = attend_by_head(query, key, value, jnp.tile(bias + apart, (len(joined), 1, 1, 1)))
    return windows.join(join_heads(mixed))


def simam(x: Array) -> Array:
    wide = _widened(x)
    deviation = jnp.square(wide - wide.mean((1, 2), keepdims=True))
    variance = deviation.sum((1, 2), keepdims=True) / max(x.shape[1] * x.shape[2] - 1, 1)
    energy = deviation * (0.25 / (variance + SIMAM_LAMBDA)) + 0.5
    return x * jax.nn.sigmoid(energy).astype(x.dtype)


def last_output(tanh: bool, drives: Array, recurrent: Array, unroll: int = 1) -> Array:
    """Of an LSTM whose inputs add `drives`, of shape `[batch, steps, 4 * width]`, to its gates."""
    squash, sigmoid = jnp.tanh if tanh else jax.nn.sigmoid, jax.nn.sigmoid

    def step(carry: tuple[Array, Array], drive: Array) -> tuple[tuple[Array, Array], None]:
        hidden, cell = carry
        admit, forget, candidate, emit = jnp.split(drive + hidden @ recurrent, 4, axis=-1)
        # The 1 starts the forget gate open.
        cell = sigmoid(forget + 1) * cell + sigmoid(admit) * squash(candidate)
        return (sigmoid(emit) * squash(cell), cell), None

    start = jnp.zeros((len(drives), len(recurrent)), recurrent.dtype)
    (hidden, _), _ = lax.scan(step, (start, start), drives.swapaxes(0, 1), unroll=unroll)
    return hidden


def join(arrays: Sequence[Array]) -> Array:
    return jnp.concatenate([lax.reshape(array, (array.size,)) for array in arrays])


def split(shapes: Sequence[tuple[int, ...]], joined: Array) -> list[Array]:
    pieces = lax.split(joined, [math.prod(shape) for shape in shapes])
    return [lax.reshape(piece, shape) for piece, shape in zip(pieces, shapes, strict=True)]
