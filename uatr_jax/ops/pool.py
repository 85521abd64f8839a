"""Pooling over `[batch, height, width, channels]` maps."""

import dataclasses
import functools
import itertools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from uatr_jax.ops import cpu, grouped, platform, reference
from uatr_jax.ops.geometry import Geometry
from uatr_jax.ops.op import Op

# Up to this many cells, a tile's largest is chosen one by one, which has a simple gradient.
MOST_CELLS = 16

_OVERLAPPING = Geometry.centred((3, 3), stride=2)


def max_pool(window: Geometry, x: Array) -> Array:
    if not window.covers(x.shape):
        return reference.max_pool(window, x)
    if cpu.usable(x):
        return cpu.kernels("pool").max_pool(window, x)
    if platform.name() == "portable":  # jax2onnx makes a pool over all four axes, which cannot run.
        return functools.reduce(jnp.maximum, _views(window, x))
    if window == _OVERLAPPING:
        return _overlapping_max(x)
    if window == Geometry.tiles(window.size) and math.prod(window.size) <= MOST_CELLS:
        tiles = _tiles(window, x)
        cells = (tiles[:, :, i, :, j] for i, j in np.ndindex(window.size))
        return functools.reduce(_larger, cells)
    return reference.max_pool(window, x)


def sum_pool(window: Geometry, x: Array) -> Array:
    if not window.covers(x.shape):
        return reference.sum_pool(window, x)
    channels = x.shape[3]
    geometry = dataclasses.replace(window, groups=channels)
    ones = jnp.ones((*window.size, 1, channels), x.dtype)
    if cpu.usable(x) and geometry.fits_kernels(x.shape):
        return cpu.kernels("conv").convolve(geometry, x, ones)[0]
    if window.strides == window.size:
        padded = jnp.pad(x, [(0, 0), *window.padding, (0, 0)])
        return _tiles(window.unpadded(), padded).sum((2, 4))
    if grouped.is_depthwise(geometry, x, ones):
        return grouped.depthwise(geometry, x, ones)
    return reference.sum_pool(window, x)


def _tiles(window: Geometry, x: Array) -> Float[Array, "b rows down columns across c"]:
    (rows, columns), (down, across) = window.outputs(x.shape), window.size
    x = x[:, : rows * down, : columns * across]
    return x.reshape(len(x), rows, down, columns, across, x.shape[3])


def _larger(best: Array, cell: Array) -> Array:
    """Not `maximum`; see `global_max`."""
    return jnp.where((cell > best) | jnp.isnan(cell), cell, best)


def _views(window: Geometry, x: Array) -> list[Array]:
    """What lies under each tap."""
    padded = jnp.pad(x, [(0, 0), *window.padding, (0, 0)], constant_values=-np.inf)
    batch, height, width, channels = padded.shape
    rows, columns = height - window.reach[0], width - window.reach[1]
    strides = (1, *window.strides, 1)
    return [
        lax.slice(padded, (0, i, j, 0), (batch, i + rows, j + columns, channels), strides)
        for i, j in np.ndindex(window.size)
    ]


def _forward(x: Array) -> tuple[Array, Array]:
    # Not `window == max_pool(x)`: XLA may compute `x` twice, and round the two differently.
    y, *others = _views(_OVERLAPPING, x)
    winner = jnp.zeros_like(y, jnp.int8)
    for tap, window in enumerate(others, 1):
        y, winner = jnp.maximum(y, window), jnp.where(window > y, tap, winner)
    return y, winner


def _backward(operands: Any, winner: Array, dy: Array) -> tuple[Array]:
    [x] = operands
    batch, rows, columns, channels = dy.shape
    one_more = [(0, 0), (0, 1), (0, 1), (0, 0)]
    winner, dy = jnp.pad(winner, one_more), jnp.pad(dy, one_more)
    # An even position is the centre of one window. An odd one ends it and starts the next.
    odd_row, odd_column = np.arange(2).reshape(2, 1, 1, 1), np.arange(2).reshape(2, 1)
    dx = jnp.zeros((), dy.dtype)
    for down, right in itertools.product(range(2), range(2)):
        row, column = odd_row + 1 - 2 * down, odd_column + 1 - 2 * right
        tap = np.where((row >= 0) & (column >= 0), 3 * row + column, -1).astype(np.int8)
        window = np.s_[:, down : down + rows, None, right : right + columns, None]
        dx += jnp.where(winner[window] == tap, dy[window], 0)
    return (dx.reshape(batch, 2 * rows, 2 * columns, channels)[:, : x.shape[1], : x.shape[2]],)


# ResNet's pool, with a gradient that gathers: XLA's own scatters.
_overlapping_max = Op(
    reference=functools.partial(reference.max_pool, _OVERLAPPING),
    fits=lambda x: x.ndim == 4,
    compute=functools.partial(reference.max_pool, _OVERLAPPING),
    forward=_forward,
    backward=_backward,
    in_kernels=False,
)


def _max_by_place(x: Array) -> Array:
    x = lax.collapse(x, 1, 3)
    first = jnp.arange(x.shape[1])[:, None] == x.argmax(1, keepdims=True)
    return jnp.where(first, x, 0).sum(1)


_global_max = Op(
    reference=_max_by_place,
    fits=lambda x: x.ndim == 4,
    compute=lambda x: x.max((1, 2)),
    in_kernels=False,
)


def global_max(x: Float[Array, "b h w c"]) -> Float[Array, "b c"]:
    """`x.max((1, 2))`, whose own gradient needs an equality that XLA's rounding can break."""
    return _global_max(x)
