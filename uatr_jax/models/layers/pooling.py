"""Pooling."""

import functools
import itertools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from uatr_jax.models.layers import lowerings
from uatr_jax.models.layers.parameters import floating
from uatr_jax.ops import cpu, platform, reference
from uatr_jax.ops.geometry import Geometry
from uatr_jax.ops.op import Op

_OVERLAPPING = Geometry((3, 3), stride=2)
_TAPS = list(itertools.product(range(3), range(3)))


def box_blur(x: Float[Array, "b h w c"]) -> Float[Array, "b h w c"]:
    """The mean of each 3x3 neighbourhood, counting the zeros beyond the edge."""
    x, channels = floating(x), x.shape[-1]
    kernel = jnp.full((3, 3, 1, channels), 1 / 9, x.dtype)
    geometry = Geometry((3, 3), groups=channels)
    return (lowerings.compiled if cpu.usable(x) else lowerings.depthwise)(geometry, x, kernel)


def average_pool(x: Float[Array, "b h w c"], size: int) -> Float[Array, "b y x c"]:
    """The means of `size` x `size` tiles; those at the far edges may be smaller."""
    batch, height, width, channels = x.shape
    rows, columns = (np.bincount(np.arange(length) // size) for length in (height, width))
    x = jnp.pad(x, [(0, 0), (0, -height % size), (0, -width % size), (0, 0)])
    sums = x.reshape(batch, len(rows), size, len(columns), size, channels).sum((2, 4))
    return sums / jnp.asarray(np.outer(rows, columns)[..., None], x.dtype)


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


def _windows(x: Array) -> list[Array]:
    padded = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=-np.inf)
    batch, height, width, channels = x.shape
    return [
        lax.slice(padded, (0, i, j, 0), (batch, i + height, j + width, channels), (1, 2, 2, 1))
        for i, j in _TAPS
    ]


def max_pool(x: Float[Array, "b h w c"]) -> Float[Array, "b y x c"]:
    """ResNet's 3x3 max pool of stride 2, with a gradient that gathers: XLA's own scatters."""
    if platform.name() == "portable":  # jax2onnx makes a pool over all four axes, which cannot run.
        return functools.reduce(jnp.maximum, _windows(x))
    return _compiled_max(_OVERLAPPING, x) if cpu.usable(x) else _max_pool(x)


def _compiled_max(geometry: Geometry, x: Array) -> Array:
    from uatr_jax.ops.cpu import pool

    return pool.max_pool(geometry, x)


def _forward(x: Array) -> tuple[Array, Array]:
    # Not `window == max_pool(x)`: XLA may compute `x` twice, and round the two differently.
    y, *others = _windows(x)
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


_max_pool = Op(
    reference=functools.partial(reference.max_pool, _OVERLAPPING),
    fits=lambda x: x.ndim == 4,
    compute=functools.partial(reference.max_pool, _OVERLAPPING),
    forward=_forward,
    backward=_backward,
    in_kernels=False,
)


def tile_max(x: Float[Array, "b h w c"], size: int) -> Float[Array, "b y x c"]:
    """The largest of each `size` x `size` tile. An axis of length 1 stays, and a remainder goes."""
    geometry = Geometry.tiles(size, x.shape)
    if cpu.usable(x):
        return _compiled_max(geometry, x)
    (batch, height, width, channels), (rows, columns) = x.shape, geometry.size
    x = x[:, : height - height % rows, : width - width % columns]
    tiles = x.reshape(batch, height // rows, rows, width // columns, columns, channels)
    cells = (tiles[:, :, i, :, j] for i in range(rows) for j in range(columns))
    # Not `maximum`; see `global_max`.
    return functools.reduce(lambda best, cell: jnp.where(cell > best, cell, best), cells)


def patches(x: Float[Array, "b h w c"], size: int) -> Float[Array, "b y x values"]:
    """Each `size` x `size` tile as one position, with zeros beyond the far edges."""
    batch, height, width, _ = x.shape
    x = jnp.pad(x, [(0, 0), (0, -height % size), (0, -width % size), (0, 0)])
    rows, columns = x.shape[1] // size, x.shape[2] // size
    return (
        x.reshape(batch, rows, size, columns, -1).swapaxes(2, 3).reshape(batch, rows, columns, -1)
    )
