"""The loops of a convolution with wide groups, and of its two gradients."""

from typing import Any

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
    splat,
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
    chunk_floats,
    furthest,
    locate,
    share,
)

_SUMS, _PANEL = ROWS * MOST_VECTORS, CHUNK * MOST_VECTORS + 1
# Floats in a line of the cache.
_LINE = 16


@kernel
def block_of(plan: Plan, block: int) -> tuple[int, int, int]:
    """A block's first input channel, first output channel and number of outputs."""
    group, place = divmod(block, plan.blocks)
    needed = (plan.outputs + LANES - 1) // LANES  # Shared out as evenly as they can be.
    start = place * needed // plan.blocks * LANES
    width = min((place + 1) * needed // plan.blocks * LANES, plan.outputs) - start
    return group * plan.inputs, group * plan.outputs + start, width


@kernel
def pack(plan: Plan, block: int, taps: int, weights: Pointer, panel: Pointer) -> None:
    """Copies a block's weights to `[taps, inputs, vectors * LANES]`, in the order they are read."""
    first_input, first_output, width = block_of(plan, block)
    span = (width + LANES - 1) // LANES * LANES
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


def _output_tile(vectors: int) -> Any:
    @kernel
    def tile(
        plan: Plan, block: Any, panel: Pointer, sources: Pointer, targets: Pointer, zeros: Pointer
    ) -> None:
        """`ROWS` pixels of one block."""
        first_input, first_output, width = block
        sums, pixels = stack(splat(0.0), _SUMS), stack(zeros, ROWS)
        for row in range(ROWS):
            for v in range(vectors):
                sums[row * vectors + v] = splat(0.0)
                prefetch(
                    targets[row], CHUNK * plan.groups * plan.outputs + first_output + v * LANES
                )
        for tap in range(plan.row_taps * plan.column_taps):
            weights, inside = at(panel, tap * plan.inputs * vectors * LANES), False
            for row in range(ROWS):
                inside |= address_of(sources[tap * CHUNK + row]) != address_of(zeros)
                pixels[row] = at(sources[tap * CHUNK + row], first_input)
            for k in range(plan.inputs if inside else 0):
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


def _weight_tile(vectors: int, whole: bool) -> Any:
    @kernel
    def tile(pixels: int, sources: Pointer, k: int, rows: int, dy: Pointer, place: Any) -> None:
        """Adds a chunk's share to the gradient of `rows` inputs, from `k` on, by one block."""
        out, stride, width, fresh, ahead = place
        sums = stack(splat(0.0), _SUMS)
        for index in range(ROWS * vectors):
            sums[index] = splat(0.0)
        for pixel in range(pixels):
            inputs = at(sources[pixel], k)
            prefetch(inputs, ahead)
            for row in range(ROWS):
                value = splat(inputs[row if whole else min(row, rows - 1)])
                for v in range(vectors):
                    sums[row * vectors + v] = (
                        sums[row * vectors + v] + value * dy[pixel * MOST_VECTORS + v]
                    )
        for row in range(ROWS):
            for v in range(vectors):
                at_row, count = row * stride + v * LANES, width - v * LANES if row < rows else 0
                before = load_some(out, at_row, 0 if fresh else count)
                store_some(out, at_row, count, before + sums[row * vectors + v])

    return tile


_outputs_1, _outputs_2, _outputs_most = map(_output_tile, (1, 2, MOST_VECTORS))
_weights_1, _weights_2, _weights_most = (_weight_tile(n, True) for n in (1, 2, MOST_VECTORS))
_weights_leftover = _weight_tile(2, False)


@kernel
def multiply(
    plan: Plan, block: Any, panel: Pointer, sources: Pointer, targets: Pointer, zeros: Pointer
) -> None:
    if block[2] <= LANES:
        _outputs_1(plan, block, panel, sources, targets, zeros)
    elif block[2] <= 2 * LANES:
        _outputs_2(plan, block, panel, sources, targets, zeros)
    else:
        _outputs_most(plan, block, panel, sources, targets, zeros)


@kernel
def add_weight_gradient(
    plan: Plan, pixels: int, sources: Pointer, first_input: int, dy: Pointer, place: Any
) -> None:
    """For one tap and one block."""
    start, stride, width, fresh, ahead = place
    for k in range(0, plan.inputs, ROWS):
        out, rows = at(start, k * stride), min(ROWS, plan.inputs - k)
        inputs = pixels, sources, first_input + k, rows
        if rows < ROWS:
            for lane in range(0, width, 2 * LANES):
                own = at(out, lane), stride, width - lane, fresh, ahead
                _weights_leftover(*inputs, at(dy, lane // LANES), own)
        elif width <= LANES:
            _weights_1(*inputs, dy, (out, stride, width, fresh, ahead))
        elif width <= 2 * LANES:
            _weights_2(*inputs, dy, (out, stride, width, fresh, ahead))
        else:
            _weights_most(*inputs, dy, (out, stride, width, fresh, ahead))


def convolve(frame: Pointer, task: int) -> None:
    if task < 0:
        return
    plan = Plan(*widened(plan_start(frame), FIELDS))
    x, y, zeros = operand(frame, OWN), result(frame, 0), operand(frame, ZEROS)
    first, stop, low, high = share(plan, task)
    sources, targets = stack(x, POINTERS), stack(y, CHUNK)
    panel_floats = plan.row_taps * plan.column_taps * plan.inputs * MOST_VECTORS * LANES
    lines = chunk_floats(plan) // (_LINE * (high - low) * CHUNK // ROWS) + 1
    panels = allocate((high - low) * panel_floats)
    for chunk in range(first, stop, CHUNK):
        pixels = min(CHUNK, stop - chunk)
        locate(frame, plan, x, y, chunk, sources, targets)
        coming = furthest(plan, sources, zeros, x)
        for index in range(low, high):
            block, panel = block_of(plan, index), at(panels, (index - low) * panel_floats)
            if chunk == first:
                pack(plan, index, plan.row_taps * plan.column_taps, operand(frame, OWN + 1), panel)
            for pixel in range(0, pixels, ROWS):
                for line in range(lines):  # The next chunk's input, a little with each tile.
                    prefetch(coming, line * _LINE)
                coming = at(coming, lines * _LINE)
                multiply(plan, block, panel, at(sources, pixel), at(targets, pixel), zeros)
            finish(frame, plan, chunk, targets, pixels, block[1], block[2])
    release(panels)


def weight_gradient(frame: Pointer, task: int) -> None:
    """Fills this task's blocks of `[part of the pixels, taps, inputs, all outputs]`."""
    if task < 0:
        return
    plan = Plan(*widened(plan_start(frame), FIELDS))
    x, dy = operand(frame, OWN), operand(frame, OWN + 1)
    first, stop, low, high = share(plan, task)
    taps, stride = plan.row_taps * plan.column_taps, plan.groups * plan.outputs
    gradient = at(result(frame, 0), task // plan.block_shares * taps * plan.inputs * stride)
    sources, targets, panel = stack(x, POINTERS), stack(dy, CHUNK), stack(splat(0.0), _PANEL)
    ahead = chunk_floats(plan)
    for chunk in range(first, stop, CHUNK):
        pixels = min(CHUNK, stop - chunk)
        locate(frame, plan, x, dy, chunk, sources, targets)
        for index in range(low, high):
            first_input, first_output, width = block_of(plan, index)
            vectors = (width + LANES - 1) // LANES
            for pixel in range(pixels):
                for v in range(vectors):
                    values = load_some(targets[pixel], first_output + v * LANES, width - v * LANES)
                    panel[pixel * MOST_VECTORS + v] = values
                    prefetch(targets[pixel], CHUNK * stride + first_output + v * LANES)
            for tap in range(taps):
                out = at(gradient, tap * plan.inputs * stride + first_output)
                place = out, stride, width, chunk == first, ahead
                add_weight_gradient(
                    plan, pixels, at(sources, tap * CHUNK), first_input, panel, place
                )
