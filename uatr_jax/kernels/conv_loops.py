"""The loops of a convolution and of its two gradients.

A pixel's inputs are found through two tables, one for each axis, so stride, dilation, padding and
the transposed convolution need no code of their own. A table's row holds the offset of an output,
then that of the input under each tap, which is negative where there is only padding.
"""

from typing import Any, NamedTuple

import numpy as np

from uatr_jax.kernels.geometry import MOST_TAPS
from uatr_jax.kernels.simd import (
    LANES,
    MOST_VECTORS,
    ROWS,
    Pointer,
    address_of,
    at,
    kernel,
    load,
    load_some,
    splat,
    stack,
    store_some,
    within_groups,
)

# Pixels whose pointers are worked out together, and then serve every block of channels.
CHUNK = 96
_POINTERS, _SUMS, _PANEL = CHUNK * MOST_TAPS, ROWS * MOST_VECTORS, CHUNK * MOST_VECTORS


class Plan(NamedTuple):
    pixels: int
    rows: int
    columns: int
    row_taps: int
    column_taps: int
    input_floats: int
    """In one image, as is `output_floats`."""
    output_floats: int
    narrow: int
    """Whether several groups share a register. They then count as one, with every output."""
    groups: int
    inputs: int
    """In one group, as are `outputs` and `blocks`."""
    outputs: int
    blocks: int
    vectors: int
    """In a block of outputs."""
    pixels_per_task: int
    block_shares: int
    transposed: int


@kernel
def _locate(
    plan: Plan, tables: Any, x: Pointer, y: Pointer, first: int, sources: Pointer, targets: Pointer
) -> None:
    """Points `sources[tap, pixel]` and `targets[pixel]` at a chunk, repeating the last pixel."""
    rows, columns, zeros = tables
    line, column = divmod(first, plan.columns)
    image, row = divmod(line, plan.rows)
    for pixel in range(CHUNK):
        down, across = (
            at(rows, row * (plan.row_taps + 1)),
            at(columns, column * (plan.column_taps + 1)),
        )
        targets[pixel] = at(y, image * plan.output_floats + down[0] + across[0])
        corner, slot = at(x, image * plan.input_floats), pixel
        for i in range(plan.row_taps):
            for j in range(plan.column_taps):
                inside = (down[i + 1] | across[j + 1]) >= 0
                sources[slot] = (
                    at(corner, np.int64(down[i + 1] + across[j + 1])) if inside else zeros
                )
                slot += CHUNK
        if first + pixel + 1 < plan.pixels:
            column += 1
            if column == plan.columns:
                column, row = 0, row + 1
                if row == plan.rows:
                    row, image = 0, image + 1


@kernel
def _block(plan: Plan, block: int) -> tuple[int, int, int]:
    """A block's first input channel, first output channel and number of outputs."""
    group, place = divmod(block, plan.blocks)
    start = place * plan.vectors * LANES
    width = min(plan.vectors * LANES, plan.outputs - start)
    return group * plan.inputs, group * plan.outputs + start, width


@kernel
def _share(plan: Plan, task: int) -> tuple[int, int, int, int]:
    """A task's pixels and blocks, each as a start and a stop."""
    part, share = divmod(task, plan.block_shares)
    first, blocks = part * plan.pixels_per_task, plan.groups * plan.blocks
    low, high = share * blocks // plan.block_shares, (share + 1) * blocks // plan.block_shares
    return first, min(first + plan.pixels_per_task, plan.pixels), low, high


@kernel
def pack(plan: Plan, block: int, weights: Pointer, panels: Pointer) -> None:
    """Copies a block's weights to `[taps, inputs, vectors * LANES]`, in the order they are read."""
    first_input, first_output, width = _block(plan, block)
    taps, span = plan.row_taps * plan.column_taps, plan.vectors * LANES
    panel = at(panels, block * taps * plan.inputs * span)
    if not plan.transposed:
        for row in range(taps * plan.inputs):
            source = at(weights, row * plan.groups * plan.outputs + first_output)
            for lane in range(0, span, LANES):
                store_some(panel, row * span + lane, LANES, load_some(source, lane, width - lane))
        return
    stride = plan.groups * plan.inputs
    for tap in range(taps):
        source = at(
            weights, (tap * plan.outputs + first_output % plan.outputs) * stride + first_input
        )
        for start in range(0, plan.inputs, LANES):  # In strips that stay in the first cache.
            for lane in range(span):
                for k in range(start, min(start + LANES, plan.inputs)):
                    value = source[lane * stride + k] if lane < width else np.float32(0)
                    panel[(tap * plan.inputs + k) * span + lane] = value


def _output_tile(vectors: int) -> Any:
    @kernel
    def tile(
        plan: Plan, block: Any, panel: Pointer, sources: Pointer, targets: Pointer, zeros: Pointer
    ) -> None:
        """`ROWS` pixels of one block."""
        first_input, first_output, width = block
        sums, pixels = stack(splat(0.0), _SUMS), stack(zeros, ROWS)
        for index in range(ROWS * vectors):
            sums[index] = splat(0.0)
        for tap in range(plan.row_taps * plan.column_taps):
            weights, inside = at(panel, tap * plan.inputs * vectors * LANES), False
            for row in range(ROWS):
                inside |= address_of(sources[tap * CHUNK + row]) != address_of(zeros)
                pixels[row] = at(sources[tap * CHUNK + row], first_input)
            if not inside:
                continue
            if plan.narrow:
                for k in range(plan.inputs):
                    for v in range(vectors):
                        weight, lane = load(weights, (k * vectors + v) * LANES), v * LANES
                        for row in range(ROWS):
                            value = load_some(pixels[row], first_output + lane, width - lane)
                            value = within_groups(value, plan.inputs, k)
                            sums[row * vectors + v] = sums[row * vectors + v] + value * weight
                continue
            for k in range(plan.inputs):
                for row in range(ROWS):
                    value = splat(pixels[row][k])
                    for v in range(vectors):
                        weight = load(weights, (k * vectors + v) * LANES)
                        sums[row * vectors + v] = sums[row * vectors + v] + value * weight
        for row in range(ROWS):
            for v in range(vectors):
                total = sums[row * vectors + v]
                store_some(targets[row], first_output + v * LANES, width - v * LANES, total)

    return tile


def _weight_tile(vectors: int) -> Any:
    @kernel
    def tile(
        pixels: int, sources: Pointer, k: int, dy: Pointer, out: Pointer, stride: int, width: int
    ) -> None:
        """Adds a chunk's share to the gradient of `ROWS` inputs, from `k` on, by one block."""
        sums = stack(splat(0.0), _SUMS)
        for index in range(ROWS * vectors):
            sums[index] = splat(0.0)
        for pixel in range(pixels):
            inputs = at(sources[pixel], k)
            for row in range(ROWS):
                value = splat(inputs[row])
                for v in range(vectors):
                    sums[row * vectors + v] = (
                        sums[row * vectors + v] + value * dy[pixel * MOST_VECTORS + v]
                    )
        for row in range(ROWS):
            for v in range(vectors):
                place, count = row * stride + v * LANES, width - v * LANES
                store_some(
                    out, place, count, load_some(out, place, count) + sums[row * vectors + v]
                )

    return tile


_outputs_1, _outputs_2, _outputs_most = map(_output_tile, (1, 2, MOST_VECTORS))
_weights_1, _weights_2, _weights_most = map(_weight_tile, (1, 2, MOST_VECTORS))


@kernel
def convolve(plan: Plan, task: int, tables: Any, x: Pointer, panels: Pointer, y: Pointer) -> None:
    first, stop, low, high = _share(plan, task)
    sources, targets = stack(x, _POINTERS), stack(y, CHUNK)
    panel_floats = plan.row_taps * plan.column_taps * plan.inputs * plan.vectors * LANES
    for chunk in range(first, stop, CHUNK):
        _locate(plan, tables, x, y, chunk, sources, targets)
        for index in range(low, high):
            block, panel = _block(plan, index), at(panels, index * panel_floats)
            for pixel in range(0, min(CHUNK, stop - chunk), ROWS):
                work = plan, block, panel, at(sources, pixel), at(targets, pixel), tables[2]
                if plan.vectors == 1:
                    _outputs_1(*work)
                elif plan.vectors == 2:
                    _outputs_2(*work)
                else:
                    _outputs_most(*work)


@kernel
def _narrow_row(
    plan: Plan, pixels: int, sources: Pointer, k: int, block: Any, dy: Pointer, out: Pointer
) -> None:
    _, channel, width = block
    sums = stack(splat(0.0), MOST_VECTORS)
    for v in range(MOST_VECTORS):
        sums[v] = load_some(out, v * LANES, width - v * LANES)
    for pixel in range(pixels):
        for v in range(MOST_VECTORS):
            value = load_some(sources[pixel], channel + v * LANES, width - v * LANES)
            sums[v] = sums[v] + within_groups(value, plan.inputs, k) * dy[pixel * MOST_VECTORS + v]
    for v in range(MOST_VECTORS):
        store_some(out, v * LANES, width - v * LANES, sums[v])


@kernel
def _leftover_row(
    pixels: int, sources: Pointer, k: int, dy: Pointer, out: Pointer, width: int
) -> None:
    for lane in range(0, width, LANES):
        total = load_some(out, lane, width - lane)
        for pixel in range(pixels):
            total = total + splat(sources[pixel][k]) * dy[pixel * MOST_VECTORS + lane // LANES]
        store_some(out, lane, width - lane, total)


@kernel
def weight_gradient(
    plan: Plan, task: int, tables: Any, x: Pointer, dy: Pointer, partials: Pointer
) -> None:
    """Fills this task's blocks of `partials[part of the pixels, taps, inputs, all outputs]`."""
    first, stop, low, high = _share(plan, task)
    taps, stride = plan.row_taps * plan.column_taps, plan.groups * plan.outputs
    gradient = at(partials, task // plan.block_shares * taps * plan.inputs * stride)
    sources, targets, panel = stack(x, _POINTERS), stack(dy, CHUNK), stack(splat(0.0), _PANEL)
    for chunk in range(first, stop, CHUNK):
        pixels = min(CHUNK, stop - chunk)
        _locate(plan, tables, x, dy, chunk, sources, targets)
        for index in range(low, high):
            first_input, first_output, width = block = _block(plan, index)
            for pixel in range(pixels):
                for v in range(MOST_VECTORS):
                    values = load_some(targets[pixel], first_output + v * LANES, width - v * LANES)
                    panel[pixel * MOST_VECTORS + v] = values
            for tap in range(taps):
                under, out = (
                    at(sources, tap * CHUNK),
                    at(gradient, tap * plan.inputs * stride + first_output),
                )
                for k in range(plan.inputs if chunk == first else 0):
                    for lane in range(0, width, LANES):
                        store_some(out, k * stride + lane, width - lane, splat(0.0))
                if plan.narrow:
                    for k in range(plan.inputs):
                        _narrow_row(plan, pixels, under, k, block, panel, at(out, k * stride))
                    continue
                tiled = plan.inputs - plan.inputs % ROWS
                for k in range(0, tiled, ROWS):
                    work = pixels, under, first_input + k, panel, at(out, k * stride), stride, width
                    if plan.vectors == 1:
                        _weights_1(*work)
                    elif plan.vectors == 2:
                        _weights_2(*work)
                    else:
                        _weights_most(*work)
                for k in range(tiled, plan.inputs):
                    _leftover_row(pixels, under, first_input + k, panel, at(out, k * stride), width)
