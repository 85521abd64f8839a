"""`conv_loops.convolve` with both factors rounded to bfloat16. The sums stay in float32.

The weights are rounded beforehand, once for all tasks. The input is rounded a chunk at a time, into
scratch memory, and so is float32 like every other array.
"""

from uatr_jax.ops.cpu.bfloat16 import add_pair_products, pair_along, pair_rows, pairs_in
from uatr_jax.ops.cpu.conv_loops import block_of, pack, tile_of
from uatr_jax.ops.cpu.endings import OUTPUT, finish, shortcut_gap, tabulate
from uatr_jax.ops.cpu.ffi import allocate, operand, plan_start, release, result, widened
from uatr_jax.ops.cpu.products import SPAN, for_each_width
from uatr_jax.ops.cpu.simd import (
    LANES,
    LINE,
    ROWS,
    Pointer,
    address_of,
    at,
    fetch,
    kernel,
    prefetch,
    rounded_up,
    spread_stride,
    stack,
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

_tile_1, _tile_2, _tile_most = for_each_width(tile_of, add_pair_products)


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


def convolve(frame: Pointer, task: int) -> None:
    plan = Plan(*widened(plan_start(frame), FIELDS))
    if task < 0:
        tabulate(frame, plan)
        return
    x, y, zeros = operand(frame, OWN), result(frame, OUTPUT), operand(frame, ZEROS)
    first, stop, low, high = share(plan, task)
    taps, gap = plan.row_taps * plan.column_taps, shortcut_gap(frame, plan)
    sources, rounded, targets = stack(x, POINTERS), stack(x, POINTERS), stack(y, CHUNK)
    pairs = pairs_in(plan.inputs)
    room, staged = allocate(taps * CHUNK * spread_stride(pairs)), allocate(CHUNK * SPAN)
    for chunk in range(first, stop, CHUNK):
        pixels = min(CHUNK, stop - chunk)
        locate(frame, plan, x, y, chunk, sources, targets)
        coming = furthest(plan, sources, zeros, x)
        strike_padding(taps, sources, pixels, ROWS, zeros)
        for index in range(low, high):
            first_input, first_output, width = block_of(plan, index)
            if index == low or index % plan.blocks == 0:
                _round_input(plan, sources, pixels, first_input, room, rounded)
            panel = at(operand(frame, OWN + 1), index * taps * pairs * SPAN)
            for pixel in range(0, pixels, ROWS):
                coming = fetch(coming, plan.input_lines)
                for row in range(ROWS):
                    for lane in range(0, SPAN, LINE):
                        prefetch(targets[pixel + row], first_output + lane)
                        prefetch(targets[pixel + row], first_output + lane + gap)
                work = taps, pairs, at(rounded, pixel), 0, panel, at(staged, pixel * SPAN)
                if width <= LANES:
                    _tile_1(*work)
                elif width <= 2 * LANES:
                    _tile_2(*work)
                else:
                    _tile_most(*work)
            finish(frame, plan, chunk, staged, (pixels, width, SPAN), targets, first_output)
    release(room)
    release(staged)
