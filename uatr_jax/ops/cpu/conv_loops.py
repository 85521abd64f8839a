"""The loops of a convolution with wide groups, and of its two gradients.

Each can round its factors to bfloat16 as it copies them to scratch memory. The sums, and all arrays
outside, are float32 either way.
"""

from typing import Any

import numpy as np

from uatr_jax.ops.cpu.bfloat16 import (
    add_pair_products,
    exact_and_rounded,
    pair_along,
    pair_rows,
    paired,
    pairs_in,
)
from uatr_jax.ops.cpu.endings import OUTPUT, finish, tabulate
from uatr_jax.ops.cpu.ffi import allocate, operand, plan_start, release, result, widened
from uatr_jax.ops.cpu.products import SPAN, SUMS, for_each_width, product, product_of_pairs
from uatr_jax.ops.cpu.simd import (
    LANES,
    LINE,
    MOST_VECTORS,
    ROWS,
    Pointer,
    add_product,
    address_of,
    at,
    fetch,
    kernel,
    load,
    load_some,
    prefetch,
    rounded_up,
    splat,
    spread_stride,
    stack,
    store,
    store_some,
    transpose,
)
from uatr_jax.ops.cpu.windows import (
    CHUNK,
    FIELDS,
    OWN,
    POINTERS,
    ZEROS,
    Plan,
    furthest,
    locate,
    share,
    strike_padding,
)


@kernel
def _even_share(total: int, step: int, shares: int, place: int) -> tuple[int, int]:
    """Its start and its length, when whole steps are shared out as evenly as they can be."""
    steps = (total + step - 1) // step
    start = place * steps // shares * step
    return start, min((place + 1) * steps // shares * step, total) - start


@kernel
def block_of(plan: Plan, block: int) -> tuple[int, int, int]:
    """A block's first input channel, first output channel and number of outputs."""
    group, place = divmod(block, plan.blocks)
    start, width = _even_share(plan.outputs, LANES, plan.blocks, place)
    return group * plan.inputs, group * plan.outputs + start, width


@kernel
def pack(plan: Plan, block: int, taps: int, weights: Pointer, panel: Pointer) -> None:
    """Copies a block's weights to `[taps, inputs, vectors * LANES]`, in the order they are read."""
    first_input, first_output, width = block_of(plan, block)
    span = rounded_up(width, LANES)
    if not plan.transposed:
        stride = plan.groups * plan.outputs
        for row in range(taps * plan.inputs):
            source = at(weights, row * stride + first_output)
            for lane in range(0, span, LANES):
                prefetch(source, 16 * stride + lane)
                store(panel, row * span + lane, load_some(source, lane, width - lane))
        return
    stride = plan.groups * plan.inputs
    for tap in range(taps):
        source = at(
            weights, (tap * plan.outputs + first_output % plan.outputs) * stride + first_input
        )
        transpose(source, stride, width, plan.inputs, at(panel, tap * plan.inputs * span), span)


def _tile(vectors: int, add: Any) -> Any:
    @kernel
    def tile(
        taps: int, inputs: int, sources: Pointer, first_input: int, panel: Pointer, staged: Pointer
    ) -> None:
        """`ROWS` pixels of one block."""
        sums, pixels = stack(splat(0.0), SUMS), stack(panel, ROWS)
        for index in range(ROWS * vectors):
            sums[index] = splat(0.0)
        for tap in range(taps):
            if address_of(sources[tap * CHUNK]) == 0:
                continue
            weights = at(panel, tap * inputs * vectors * LANES)
            for row in range(ROWS):
                pixels[row] = sources[tap * CHUNK + row]
            for k in range(inputs):
                for row in range(ROWS):
                    value = splat(pixels[row][first_input + k])
                    for v in range(vectors):
                        weight = load(weights, (k * vectors + v) * LANES)
                        sums[row * vectors + v] = add(sums[row * vectors + v], value, weight)
        for row in range(ROWS):
            for v in range(vectors):
                store(staged, row * SPAN + v * LANES, sums[row * vectors + v])

    return tile


def round_kernel(frame: Pointer, task: int) -> None:
    """Writes block number `task` of `[blocks, taps, pairs of inputs, width]`."""
    if task < 0:
        return
    plan = Plan(*widened(plan_start(frame), FIELDS))
    taps, pairs = plan.row_taps * plan.column_taps, pairs_in(plan.inputs)
    span = rounded_up(block_of(plan, task)[2], LANES)
    panel, out = (
        allocate(taps * plan.inputs * span),
        at(result(frame, 0), task * taps * pairs * SPAN),
    )
    pack(plan, task, taps, operand(frame, 0), panel)
    for tap in range(taps):
        source, target = at(panel, tap * plan.inputs * span), at(out, tap * pairs * span)
        pair_rows((source, span), plan.inputs, span, (target, span))
    release(panel)


@kernel
def _round_input(
    plan: Plan, sources: Pointer, pixels: int, first: int, room: Pointer, rounded: Pointer
) -> None:
    """Of the group whose channels start at `first`. `rounded` is then as `sources` is."""
    stride = spread_stride(pairs_in(plan.inputs))
    for tap in range(plan.row_taps * plan.column_taps):
        for top in range(tap * CHUNK, tap * CHUNK + pixels, ROWS):
            if address_of(sources[top]) == 0:
                rounded[top] = sources[top]
                continue
            for slot in range(top, top + ROWS):
                pair_along(at(sources[slot], first), plan.inputs, room)
                rounded[slot], room = room, at(room, stride)


def _convolve(rounding: bool) -> Any:
    tile_1, tile_2, tile_most = for_each_width(
        _tile, add_pair_products if rounding else add_product
    )

    def convolve(frame: Pointer, task: int) -> None:
        plan = Plan(*widened(plan_start(frame), FIELDS))
        if task < 0:
            tabulate(frame, plan)
            return
        x, y, zeros = operand(frame, OWN), result(frame, OUTPUT), operand(frame, ZEROS)
        first, stop, low, high = share(plan, task)
        taps = plan.row_taps * plan.column_taps
        sources, targets = stack(x, POINTERS), stack(y, CHUNK)
        terms, staged = plan.inputs, allocate(CHUNK * SPAN)
        if rounding:  # The weights come from `round_kernel`, and the room is for the input.
            terms, rounded = pairs_in(plan.inputs), stack(x, POINTERS)
            room = allocate(taps * CHUNK * spread_stride(terms))
        else:
            room = allocate((high - low) * taps * terms * SPAN)
        for chunk in range(first, stop, CHUNK):
            pixels = min(CHUNK, stop - chunk)
            locate(frame, plan, x, y, chunk, sources, targets)
            coming = furthest(plan, sources, zeros, x)
            strike_padding(taps, sources, pixels, ROWS, zeros)
            for index in range(low, high):
                first_input, first_output, width = block_of(plan, index)
                if rounding:
                    panel = at(operand(frame, OWN + 1), index * taps * terms * SPAN)
                    if index == low or index % plan.blocks == 0:
                        _round_input(plan, sources, pixels, first_input, room, rounded)
                else:
                    panel = at(room, (index - low) * taps * terms * SPAN)
                    if chunk == first:
                        pack(plan, index, taps, operand(frame, OWN + 1), panel)
                for pixel in range(0, pixels, ROWS):
                    coming = fetch(coming, plan.input_lines)
                    for row in range(ROWS):
                        for lane in range(0, SPAN, LINE):
                            prefetch(targets[pixel + row], first_output + lane)
                    out = at(staged, pixel * SPAN)
                    if rounding:
                        work = taps, terms, at(rounded, pixel), np.int64(0), panel, out
                    else:
                        work = taps, terms, at(sources, pixel), first_input, panel, out
                    if width <= LANES:
                        tile_1(*work)
                    elif width <= 2 * LANES or MOST_VECTORS == 2:
                        tile_2(*work)
                    else:
                        tile_most(*work)
                finish(frame, plan, chunk, staged, (pixels, width, SPAN), targets, first_output)
        release(room)
        release(staged)

    return convolve


convolve, rounded_convolve = exact_and_rounded(_convolve)


@kernel
def _piece_of(plan: Plan, piece: int) -> tuple[int, int, int, int, int]:
    """Of a weight gradient: its group, first row, height, first column and width.

    A row is one input under one tap.
    """
    block, slab = divmod(piece, plan.slabs)
    group, place = divmod(block, plan.blocks)
    top, height = _even_share(
        plan.row_taps * plan.column_taps * plan.inputs, ROWS, plan.slabs, slab
    )
    left, width = _even_share(plan.outputs, SPAN, plan.blocks, place)
    return group, top, height, group * plan.outputs + left, width


@kernel
def _gather(
    sources: Pointer, pixels: int, first: int, count: int, out: Pointer, stride: int
) -> None:
    """Copies `count` channels of each pixel to a row, and may write zeros for a line after them."""
    for start in range(0, count, LINE):
        for pixel in range(pixels):
            prefetch(sources[pixel], first + start + LINE)
            for lane in range(0, LINE, LANES):
                value = load_some(sources[pixel], first + start + lane, count - start - lane)
                store(out, pixel * stride + start + lane, value)


@kernel
def _gather_pairs(
    sources: Pointer, pixels: int, first: int, count: int, out: Pointer, stride: int
) -> None:
    """As `_gather`, with a row for each pair of pixels."""
    for start in range(0, count, LANES):
        for pixel in range(0, pixels, 2):
            prefetch(sources[pixel], first + start + LINE)
            prefetch(sources[pixel + 1], first + start + LINE)
            even = load_some(sources[pixel], first + start, count - start)
            left = count - start if pixel + 1 < pixels else 0
            odd = load_some(sources[pixel + 1], first + start, left)
            store(out, (pixel >> 1) * stride + start, paired(even, odd))


def _weight_gradient(rounding: bool) -> Any:
    gather, multiply = (_gather_pairs, product_of_pairs) if rounding else (_gather, product)

    def weight_gradient(frame: Pointer, task: int) -> None:
        """Fills this task's pieces of `[part of the pixels, taps, inputs, all outputs]`.

        Both factors are first copied to rows that are short enough to stay in the cache.
        """
        if task < 0:
            return
        plan = Plan(*widened(plan_start(frame), FIELDS))
        x, dy, zeros = operand(frame, OWN), operand(frame, OWN + 1), operand(frame, ZEROS)
        first, stop, low, high = share(plan, task)
        rows, channels = plan.row_taps * plan.column_taps * plan.inputs, plan.groups * plan.outputs
        most_rows = rounded_up(rows, ROWS * plan.slabs) // plan.slabs
        x_stride = spread_stride(most_rows + LINE)
        most_columns = rounded_up(plan.outputs, SPAN * plan.blocks) // plan.blocks
        xs, dys = allocate(CHUNK * x_stride), allocate(CHUNK * most_columns)
        sums = allocate((high - low) * most_rows * most_columns)
        sources, targets = stack(x, POINTERS), stack(dy, CHUNK)
        for chunk in range(first, stop, CHUNK):
            pixels = min(CHUNK, stop - chunk)
            locate(frame, plan, x, dy, chunk, sources, targets)
            terms = pairs_in(pixels) if rounding else pixels
            coming_x, coming_dy = (
                furthest(plan, sources, zeros, x),
                at(targets[CHUNK - 1], channels),
            )
            for piece in range(low, high):
                group, top, height, left, width = _piece_of(plan, piece)
                for lane in range(0, width, SPAN):
                    span = min(width - lane, SPAN)
                    gather(targets, pixels, left + lane, span, at(dys, lane * CHUNK), SPAN)
                row = 0
                while row < height:
                    tap, k = divmod(top + row, plan.inputs)
                    count, under = min(plan.inputs - k, height - row), at(sources, tap * CHUNK)
                    gather(under, pixels, group * plan.inputs + k, count, at(xs, row), x_stride)
                    row += count
                for row in range(0, height, ROWS):
                    inputs = at(xs, row), 1, x_stride
                    corner = at(sums, ((piece - low) * most_rows + row) * most_columns)
                    for lane in range(0, width, SPAN):
                        coming_x = fetch(coming_x, plan.input_lines)
                        coming_dy = fetch(coming_dy, plan.output_lines)
                        panel, out = (at(dys, lane * CHUNK), SPAN), (at(corner, lane), most_columns)
                        multiply(
                            inputs, ROWS, terms, panel, out, min(width - lane, SPAN), chunk > first
                        )
        gradient = at(result(frame, 0), task // plan.block_shares * rows * channels)
        for piece in range(low, high):
            _, top, height, left, width = _piece_of(plan, piece)
            for row in range(height):
                for lane in range(0, width, LANES):
                    total = load(sums, ((piece - low) * most_rows + row) * most_columns + lane)
                    store_some(gradient, (top + row) * channels + left + lane, width - lane, total)
        release(xs)
        release(dys)
        release(sums)

    return weight_gradient


weight_gradient, rounded_weight_gradient = exact_and_rounded(_weight_gradient)
