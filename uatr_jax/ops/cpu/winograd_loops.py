"""3x3 convolutions by Winograd's F(4x4, 3x3) (Lavin and Gray 2016): a quarter of the products.

Each 6x6 patch of the input, and each kernel, is transformed. Then the convolution is 36 matrix
products, and a last transform gives a 4x4 tile of the output. In the plan a pixel is such a tile,
while `rows` and `columns` are those of the image.
"""

from typing import Any

import numpy as np

from uatr_jax.ops.cpu.conv_loops import block_of, pack
from uatr_jax.ops.cpu.endings import OUTPUT, finish, tabulate
from uatr_jax.ops.cpu.ffi import allocate, operand, plan_start, release, result, widened
from uatr_jax.ops.cpu.products import SPAN, product
from uatr_jax.ops.cpu.simd import (
    LANES,
    LINE,
    ROWS,
    Pointer,
    address_of,
    at,
    fetch,
    kernel,
    load,
    load_some,
    prefetch,
    rounded_up,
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
_AREA = SIDE**2
_PIXELS, _PATCHES = TILES * _AREA, TILES * PLACES
_PIXELS_A_PLACE = -(-_PIXELS // PLACES)
# Between the places of a transformed block of outputs. A spare line spreads the cache's sets.
_BLOCK = TILES * SPAN + LINE

# From evaluating polynomials at 0, 1, -1, 2, -2 and infinity.
_POWERS = np.array([0.0, 1, -1, 2, -2])[:, None] ** np.arange(6)
_SCALES = np.array([4.0, -6, -6, 24, 24, 1])[:, None]
_KERNEL, _OUTPUT, _PRODUCT = (np.vstack([_POWERS[:, :n], np.eye(n)[-1]]) for n in (3, 4, 6))
# Opposite points need the sum and the difference of the same even and odd terms.
_PAIRS = np.eye(6)
_PAIRS[1:5, 1:5] = np.kron(np.eye(2), [[1, 1], [1, -1]])


def _there_and_back(matrix: np.ndarray) -> tuple[Any, Any]:
    halves = np.linalg.inv(_PAIRS) @ matrix
    return sandwich(_PAIRS, halves), sandwich(halves.T, _PAIRS.T)


_into_input, _ = _there_and_back(np.round(np.linalg.inv(_PRODUCT).T * _SCALES))
_into_kernel, _from_kernel = _there_and_back(_KERNEL / _SCALES)
_into_output, _from_output = _there_and_back(_OUTPUT)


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
    row = rounded_up(plan.inputs, LANES)
    return row, TILES * row + LINE


@kernel
def _find_patches(frame: Pointer, plan: Plan, first: int, tiles: int, patches: Pointer) -> None:
    x, zeros = operand(frame, OWN), operand(frame, ZEROS)
    for tile in range(tiles):
        _patch(plan, x, plan.groups * plan.inputs, first + tile, zeros, at(patches, tile * PLACES))


@kernel
def _transform_input(plan: Plan, patches: Pointer, tiles: int, first: int, out: Pointer) -> None:
    """Of the group whose channels start at `first`."""
    row, place = _strides(plan)
    values = stack(splat(0.0), PLACES)
    for tile in range(tiles):
        pixels = at(patches, tile * PLACES)
        for channel in range(0, plan.inputs, LANES):
            for index in range(PLACES):
                values[index] = load_some(pixels[index], first + channel, plan.inputs - channel)
            _into_input(values)
            for index in range(PLACES):
                store(out, index * place + tile * row + channel, values[index])


def transform_kernel(frame: Pointer, task: int) -> None:
    """Writes block number `task` of `[blocks, places, inputs, width]`."""
    if task < 0:
        return
    plan, values = Plan(*widened(plan_start(frame), FIELDS)), stack(splat(0.0), PLACES)
    floats = plan.inputs * rounded_up(block_of(plan, task)[2], LANES)
    panel, out = allocate(9 * floats), at(result(frame, 0), task * PLACES * plan.inputs * SPAN)
    pack(plan, task, 9, operand(frame, 0), panel)
    for start in range(0, floats, LANES):
        for tap in range(9):
            values[tap] = load(panel, (8 - tap if plan.transposed else tap) * floats + start)
        _into_kernel(values)
        for index in range(PLACES):
            store(out, index * floats + start, values[index])
    release(panel)


@kernel
def _after(plan: Plan, image: Pointer, channels: int, tile: int) -> Pointer:
    """About as far into the images as the tiles before this one have read."""
    line, column = divmod(tile, (plan.columns + SIDE - 1) // SIDE)
    number, row = divmod(line, (plan.rows + SIDE - 1) // SIDE)
    rows = number * plan.rows + SIDE * row + SIDE + 1
    return at(image, (rows * plan.columns + _AREA * column) * channels)


def convolve(frame: Pointer, task: int) -> None:
    plan = Plan(*widened(plan_start(frame), FIELDS))
    if task < 0:
        tabulate(frame, plan)
        return
    y, zeros = result(frame, OUTPUT), operand(frame, ZEROS)
    first, stop, low, high = share(plan, task)
    row, place = _strides(plan)
    inputs, products = allocate(PLACES * place), allocate(PLACES * _BLOCK)
    staged, values = allocate(_PIXELS * SPAN), stack(splat(0.0), PLACES)
    patches, targets, slots = stack(y, _PATCHES), stack(y, _PIXELS), stack(first, _PIXELS)
    for chunk in range(first, stop, TILES):
        tiles, used = min(TILES, stop - chunk), 0
        _find_patches(frame, plan, chunk, tiles, patches)
        coming = _after(plan, operand(frame, OWN), plan.groups * plan.inputs, chunk + TILES)
        for tile in range(tiles):
            _tile(
                plan, y, plan.groups * plan.outputs, chunk + tile, zeros, at(targets, tile * _AREA)
            )
        for pixel in range(tiles * _AREA):  # One beyond the image gives its slot to the next.
            slots[pixel], targets[used] = used * SPAN, targets[pixel]
            used += address_of(targets[pixel]) != address_of(zeros)
        for number in range(low, high):
            first_input, first_output, width = block_of(plan, number)
            if number == low or number % plan.blocks == 0:
                _transform_input(plan, patches, tiles, first_input, inputs)
            span = rounded_up(width, LANES)
            panel = at(operand(frame, OWN + 1), number * PLACES * plan.inputs * SPAN)
            for index in range(PLACES):
                coming = fetch(coming, plan.input_lines)
                for pixel in range(
                    index * _PIXELS_A_PLACE, min((index + 1) * _PIXELS_A_PLACE, used)
                ):
                    for lane in range(0, SPAN, LINE):
                        prefetch(targets[pixel], first_output + lane)
                left, out = (
                    (at(inputs, index * place), row, 1),
                    (at(products, index * _BLOCK), SPAN),
                )
                right = at(panel, index * plan.inputs * span), span
                product(left, tiles, plan.inputs, right, out, width, False)
            for tile in range(tiles):
                for lane in range(0, width, LANES):
                    for index in range(PLACES):
                        values[index] = load(products, index * _BLOCK + tile * SPAN + lane)
                    _from_output(values)
                    for index in range(_AREA):
                        store(staged, slots[tile * _AREA + index] + lane, values[index])
            finish(frame, plan, chunk, staged, (used, width, SPAN), targets, first_output)
    release(inputs)
    release(products)
    release(staged)


def weight_gradient(frame: Pointer, task: int) -> None:
    """Sums in the transformed domain, and transforms back once. It takes only one group."""
    if task < 0:
        return
    plan, dy = Plan(*widened(plan_start(frame), FIELDS)), operand(frame, OWN + 1)
    first, stop, low, high = share(plan, task)
    row, place = _strides(plan)
    floats = rounded_up(plan.inputs, ROWS) * SPAN + LINE
    inputs, sums = allocate(PLACES * place), allocate((high - low) * PLACES * floats)
    dys, values = allocate(PLACES * _BLOCK), stack(splat(0.0), PLACES)
    patches, pixels = stack(dy, _PATCHES), stack(dy, _PIXELS)
    for chunk in range(first, stop, TILES):
        tiles = min(TILES, stop - chunk)
        _find_patches(frame, plan, chunk, tiles, patches)
        _transform_input(plan, patches, tiles, 0, inputs)
        coming_x = _after(plan, operand(frame, OWN), plan.inputs, chunk + TILES)
        coming_dy = _after(plan, dy, plan.outputs, chunk + TILES)
        for tile in range(tiles):
            found = at(pixels, tile * _AREA)
            _tile(plan, dy, plan.outputs, chunk + tile, operand(frame, ZEROS), found)
        for number in range(low, high):
            _, first_output, width = block_of(plan, number)
            for tile in range(tiles):
                for lane in range(0, width, LANES):
                    for index in range(_AREA):
                        pixel = pixels[tile * _AREA + index]
                        values[index] = load_some(pixel, first_output + lane, width - lane)
                    _into_output(values)
                    for index in range(PLACES):
                        store(dys, index * _BLOCK + tile * SPAN + lane, values[index])
            for index in range(PLACES):
                coming_x = fetch(coming_x, plan.input_lines)
                coming_dy = fetch(coming_dy, plan.output_lines)
                left, right = (at(inputs, index * place), 1, row), (at(dys, index * _BLOCK), SPAN)
                out = at(sums, ((number - low) * PLACES + index) * floats), SPAN
                product(left, plan.inputs, tiles, right, out, width, chunk > first)
    gradient = at(result(frame, 0), task // plan.block_shares * 9 * plan.inputs * plan.outputs)
    for number in range(low, high):
        _, first_output, width = block_of(plan, number)
        for k in range(plan.inputs):
            for lane in range(0, width, LANES):
                for index in range(PLACES):
                    start = ((number - low) * PLACES + index) * floats + k * SPAN + lane
                    values[index] = load(sums, start)
                _from_kernel(values)
                for tap in range(9):
                    start = (tap * plan.inputs + k) * plan.outputs + first_output + lane
                    store_some(gradient, start, width - lane, values[tap])
    release(inputs)
    release(sums)
    release(dys)
