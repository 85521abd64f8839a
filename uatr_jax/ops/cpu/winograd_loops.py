"""3x3 convolutions by Winograd's F(4x4, 3x3) (Lavin and Gray 2016): a quarter of the products.

Each 6x6 patch of the input, and each kernel, is transformed. Then the convolution is 36 matrix
products, and a last transform gives a 4x4 tile of the output. In the plan a pixel is such a tile,
while `rows` and `columns` are those of the image.
"""

from typing import Any

import numpy as np

from uatr_jax.ops.cpu.conv_loops import add_weight_gradient, block_of, multiply, pack
from uatr_jax.ops.cpu.endings import finish
from uatr_jax.ops.cpu.ffi import allocate, operand, plan_start, release, result, widened
from uatr_jax.ops.cpu.simd import (
    LANES,
    MOST_VECTORS,
    ROWS,
    Pointer,
    address_of,
    at,
    kernel,
    load,
    load_some,
    prefetch,
    sandwich,
    splat,
    stack,
    store,
    store_some,
)
from uatr_jax.ops.cpu.windows import FIELDS, OWN, ZEROS, Plan, share

SIDE, PLACES = 4, 36
# Tiles that are transformed together.
TILES = 24
_SPAN, _PIXELS, _PANEL = MOST_VECTORS * LANES, TILES * SIDE**2, PLACES * TILES * MOST_VECTORS + 1

# From evaluating polynomials at 0, 1, -1, 2, -2 and infinity.
_POWERS = np.array([0.0, 1, -1, 2, -2])[:, None] ** np.arange(6)
_SCALES = np.array([4.0, -6, -6, 24, 24, 1])[:, None]
_KERNEL, _OUTPUT, _PRODUCT = (np.vstack([_POWERS[:, :n], np.eye(n)[-1]]) for n in (3, 4, 6))
_into_input = sandwich(np.round(np.linalg.inv(_PRODUCT).T * _SCALES))
_into_kernel, _from_kernel = sandwich(_KERNEL / _SCALES), sandwich((_KERNEL / _SCALES).T)
_into_output, _from_output = sandwich(_OUTPUT), sandwich(_OUTPUT.T)


def _locator(side: int) -> Any:
    @kernel
    def locate(
        plan: Plan, image: Pointer, channels: int, tile: int, zeros: Pointer, found: Pointer
    ) -> None:
        """Points at the `side` x `side` pixels around a tile, and at zeros beyond the image."""
        line, column = divmod(tile, (plan.columns + SIDE - 1) // SIDE)
        number, row = divmod(line, (plan.rows + SIDE - 1) // SIDE)
        for i in range(side):
            for j in range(side):
                down, across = (
                    SIDE * row + i - (side - SIDE) // 2,
                    SIDE * column + j - (side - SIDE) // 2,
                )
                pixel = (number * plan.rows + down) * plan.columns + across
                inside = (down >= 0) & (down < plan.rows) & (across >= 0) & (across < plan.columns)
                found[i * side + j] = at(image, pixel * channels) if inside else zeros

    return locate


_patch, _tile = _locator(6), _locator(SIDE)


@kernel
def _strides(plan: Plan) -> tuple[int, int]:
    """Between the tiles and places of the transformed input. A spare line spreads the sets."""
    row = (plan.inputs + LANES - 1) // LANES * LANES
    return row, TILES * row + 16


@kernel
def _transform_input(frame: Pointer, plan: Plan, first: int, tiles: int, out: Pointer) -> None:
    x, (row, place) = operand(frame, OWN), _strides(plan)
    pixels, values = stack(x, PLACES), stack(splat(0.0), PLACES)
    for tile in range(tiles):
        _patch(plan, x, plan.inputs, first + tile, operand(frame, ZEROS), pixels)
        for channel in range(0, plan.inputs, LANES):
            for index in range(PLACES):
                values[index] = load_some(pixels[index], channel, plan.inputs - channel)
                prefetch(pixels[index], channel + 2 * SIDE * plan.inputs)
            _into_input(values)
            for index in range(PLACES):
                store(out, index * place + tile * row + channel, values[index])


def transform_kernel(frame: Pointer, task: int) -> None:
    """Writes block number `task` of `[blocks, places, inputs, width]`."""
    if task < 0:
        return
    plan, values = Plan(*widened(plan_start(frame), FIELDS)), stack(splat(0.0), PLACES)
    floats = plan.inputs * ((block_of(plan, task)[2] + LANES - 1) // LANES * LANES)
    panel, out = allocate(9 * floats), at(result(frame, 0), task * PLACES * plan.inputs * _SPAN)
    pack(plan, task, 9, operand(frame, 0), panel)
    for start in range(0, floats, LANES):
        for tap in range(9):
            values[tap] = load(panel, (8 - tap if plan.transposed else tap) * floats + start)
        _into_kernel(values)
        for index in range(PLACES):
            store(out, index * floats + start, values[index])
    release(panel)


def convolve(frame: Pointer, task: int) -> None:
    if task < 0:
        return
    plan, y, zeros = (
        Plan(*widened(plan_start(frame), FIELDS)),
        result(frame, 0),
        operand(frame, ZEROS),
    )
    (first, stop, low, high), (row, place) = share(plan, task), _strides(plan)
    inputs, products = allocate(PLACES * place), allocate(PLACES * (TILES * _SPAN + 16))
    sources, targets, pixels = stack(y, ROWS), stack(y, ROWS), stack(y, _PIXELS)
    values = stack(splat(0.0), PLACES)
    for chunk in range(first, stop, TILES):
        tiles = min(TILES, stop - chunk)
        _transform_input(frame, plan, chunk, tiles, inputs)
        for number in range(low, high):
            _, first_output, width = block_of(plan, number)
            floats = plan.inputs * ((width + LANES - 1) // LANES * LANES)
            panel = at(operand(frame, OWN + 1), number * PLACES * plan.inputs * _SPAN)
            for index in range(PLACES):
                for tile in range(0, tiles, ROWS):
                    for own in range(ROWS):
                        sources[own] = at(inputs, index * place + min(tile + own, tiles - 1) * row)
                        targets[own] = at(
                            products, index * (TILES * _SPAN + 16) + (tile + own) * _SPAN
                        )
                    multiply(
                        plan,
                        (np.int64(0), np.int64(0), width),
                        at(panel, index * floats),
                        sources,
                        targets,
                        zeros,
                    )
            used = 0
            for tile in range(tiles):
                found = at(pixels, used)
                _tile(plan, y, plan.outputs, chunk + tile, zeros, found)
                for lane in range(0, width, LANES):
                    for index in range(PLACES):
                        values[index] = load(
                            products, index * (TILES * _SPAN + 16) + tile * _SPAN + lane
                        )
                    _from_output(values)
                    for index in range(SIDE * SIDE):
                        if address_of(found[index]) != address_of(zeros):
                            prefetch(found[index], first_output + lane + 2 * SIDE * plan.outputs)
                            store_some(
                                found[index], first_output + lane, width - lane, values[index]
                            )
                for index in range(SIDE * SIDE):
                    pixels[used] = found[index]
                    used += address_of(found[index]) != address_of(zeros)
            finish(frame, plan, chunk, pixels, used, first_output, width)
    release(inputs)
    release(products)


def weight_gradient(frame: Pointer, task: int) -> None:
    """Sums in the transformed domain, and transforms back once."""
    if task < 0:
        return
    plan, dy = Plan(*widened(plan_start(frame), FIELDS)), operand(frame, OWN + 1)
    (first, stop, low, high), (row, place) = share(plan, task), _strides(plan)
    floats = plan.inputs * _SPAN + 16
    inputs, sums = allocate(PLACES * place), allocate((high - low) * PLACES * floats)
    sources, pixels = stack(dy, TILES), stack(dy, PLACES)
    values, panel = stack(splat(0.0), PLACES), stack(splat(0.0), _PANEL)
    for chunk in range(first, stop, TILES):
        tiles = min(TILES, stop - chunk)
        _transform_input(frame, plan, chunk, tiles, inputs)
        for number in range(low, high):
            _, first_output, width = block_of(plan, number)
            for tile in range(tiles):
                _tile(plan, dy, plan.outputs, chunk + tile, operand(frame, ZEROS), pixels)
                for lane in range(0, width, LANES):
                    for index in range(SIDE * SIDE):
                        values[index] = load_some(pixels[index], first_output + lane, width - lane)
                        prefetch(pixels[index], first_output + lane + 2 * SIDE * plan.outputs)
                    _into_output(values)
                    for index in range(PLACES):
                        panel[(index * TILES + tile) * MOST_VECTORS + lane // LANES] = values[index]
            for index in range(PLACES):
                for tile in range(tiles):
                    sources[tile] = at(inputs, index * place + tile * row)
                out = (
                    at(sums, ((number - low) * PLACES + index) * floats),
                    np.int64(_SPAN),
                    width,
                    chunk == first,
                    np.int64(0),
                )
                add_weight_gradient(
                    plan, tiles, sources, np.int64(0), at(panel, index * TILES * MOST_VECTORS), out
                )
    gradient = at(result(frame, 0), task // plan.block_shares * 9 * plan.inputs * plan.outputs)
    for number in range(low, high):
        _, first_output, width = block_of(plan, number)
        for k in range(plan.inputs):
            for lane in range(0, width, LANES):
                for index in range(PLACES):
                    start = ((number - low) * PLACES + index) * floats + k * _SPAN + lane
                    values[index] = load_some(sums, start, width - lane)
                _from_kernel(values)
                for tap in range(9):
                    start = (tap * plan.inputs + k) * plan.outputs + first_output + lane
                    store_some(gradient, start, width - lane, values[tap])
    release(inputs)
    release(sums)
