"""Three taps along a row and a max pool of three, by Winograd's F(3, 3).

One tile of it is one window of the pool, and takes five products in place of nine.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from uatr_jax.ops.cpu.ffi import allocate, operand, plan_start, release, result, widened
from uatr_jax.ops.cpu.launch import launch
from uatr_jax.ops.cpu.simd import (
    LANES,
    ROWS,
    Pointer,
    at,
    if_less,
    kernel,
    load,
    splat,
    stack,
    store,
)

SIZE, POINTS, VECTORS = 3, 5, 2
STRIP, TASK_TILES = VECTORS * LANES, 96
_SUMS, _PRODUCTS = ROWS * VECTORS, POINTS * ROWS * VECTORS
# For the points 0, 1, -1, 2 and infinity.
_OF_KERNEL = np.array([[3, 0, 0], [-3, -3, -3], [-1, 1, -1], [1, 2, 4], [0, 0, 6]], np.float32) / 6


@kernel
def _transform_tile(x: Pointer, inputs: int, into: Pointer) -> None:
    for place in range(0, inputs, LANES):
        a, b, c = load(x, place), load(x, inputs + place), load(x, 2 * inputs + place)
        d, e = load(x, 3 * inputs + place), load(x, 4 * inputs + place)
        odd, rise = d - b, d - c
        store(into, place, (a - c) * splat(2.0) + odd)
        store(into, inputs + place, rise - b - b)
        store(into, 2 * inputs + place, (b - c) * splat(2.0) + rise)
        store(into, 3 * inputs + place, odd)
        store(into, 4 * inputs + place, e - c - odd - odd)


@kernel
def _multiply(tiles: Pointer, weights: Pointer, inputs: int, products: Pointer) -> None:
    """`ROWS` tiles by one strip of outputs, at one of the points."""
    sums = stack(splat(0.0), _SUMS)
    for place in range(_SUMS):
        sums[place] = splat(0.0)
    for k in range(inputs):
        for row in range(ROWS):
            value = splat(tiles[row * POINTS * inputs + k])
            for v in range(VECTORS):
                weight = load(weights, k * STRIP + v * LANES)
                sums[row * VECTORS + v] = sums[row * VECTORS + v] + value * weight
    for place in range(_SUMS):
        products[place] = sums[place]


@kernel
def _pool(products: Pointer, y: Pointer, winners: Pointer) -> None:
    plus, minus, double = products[_SUMS], products[2 * _SUMS], products[3 * _SUMS]
    first = products[0] + plus + minus + double
    second = plus - minus + double * splat(2.0)
    third = plus + minus + double * splat(4.0) + products[4 * _SUMS]
    best = if_less(first, second, second, first)
    winner = if_less(first, second, splat(1.0), splat(0.0))
    store(winners, 0, if_less(best, third, splat(2.0), winner))
    # No comparison would carry a NaN.
    store(y, 0, if_less(best, third, third, best) + third * splat(0.0))


def forward(frame: Pointer, task: int) -> None:
    """The weights come as `[strips, points, inputs, strip]`."""
    if task < 0:
        return
    batch, length, inputs, pooled, outputs = widened(plan_start(frame), 5)
    first = task * TASK_TILES
    count = min(TASK_TILES, batch * pooled - first)
    tiles, products = allocate(TASK_TILES * POINTS * inputs), stack(splat(0.0), _PRODUCTS)
    for tile in range(-(-count // ROWS) * ROWS):  # The last is repeated to fill the registers.
        example, step = divmod(first + min(tile, count - 1), pooled)
        x = at(operand(frame, 0), (example * length + step * SIZE) * inputs)
        _transform_tile(x, inputs, at(tiles, tile * POINTS * inputs))
    for output in range(0, outputs, STRIP):
        for tile in range(0, count, ROWS):
            for point in range(POINTS):
                own = at(tiles, (tile * POINTS + point) * inputs)
                weights = at(operand(frame, 1), (output * POINTS + point * STRIP) * inputs)
                _multiply(own, weights, inputs, at(products, point * _SUMS))
            for row in range(min(ROWS, count - tile)):
                for v in range(VECTORS):
                    place = (first + tile + row) * outputs + output + v * LANES
                    y, winners = at(result(frame, 0), place), at(result(frame, 1), place)
                    _pool(at(products, row * VECTORS + v), y, winners)
    release(tiles)


def fits(size: int, weights: Array) -> bool:
    _, taps, inputs, outputs = weights.shape
    return size == taps == SIZE and inputs % LANES == 0 and outputs % STRIP == 0


def noting_winners(x: Array, weights: Array) -> tuple[Array, Array]:
    """The pooled outputs, and the place of each in its window."""
    (batch, _, length, inputs), outputs = x.shape, weights.shape[3]
    pooled = (length - SIZE + 1) // SIZE
    by_strip = weights.reshape(SIZE, inputs, -1, STRIP).transpose(0, 2, 1, 3)[:, :, None]
    terms = [_OF_KERNEL[:, tap, None, None] * by_strip[tap] for tap in range(SIZE)]
    y, winners = launch(
        "pooled_winograd.forward",
        -(-batch * pooled // TASK_TILES),
        [batch, length, inputs, pooled, outputs],
        [x, jnp.asarray(sum(terms))],
        [(batch, 1, pooled, outputs)] * 2,
    )
    return y, winners
