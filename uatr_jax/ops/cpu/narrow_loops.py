"""The loops of a convolution whose groups are so narrow that several share a register.

Lane `l` of sum number `k` holds what input channel `l` gives to output channel `l ^ k`. So the
inner loops are those of a depthwise convolution, and lanes are exchanged once, at the end.
A group that fills a register is taken a half at a time, which spares most of the exchanges.
Here the plan has one group with every output, and `inputs` is the width of the real groups.
In bfloat16 an input channel is a pair of them: see `paired_groups`.
"""

from typing import Any

from uatr_jax.ops.cpu.bfloat16 import add_pair_products, exact_and_rounded, permuted
from uatr_jax.ops.cpu.endings import OUTPUT, PACKED, finish, tabulate
from uatr_jax.ops.cpu.ffi import allocate, floats, operand, plan_start, release, result, widened
from uatr_jax.ops.cpu.paired_groups import empty_copy, pair_weights, pairs_of, round_chunk
from uatr_jax.ops.cpu.products import SUMS
from uatr_jax.ops.cpu.simd import (
    LANES,
    ROWS,
    Pointer,
    Vector,
    add_product,
    address_of,
    at,
    exchanged,
    fetch,
    instruction,
    kernel,
    load,
    load_half,
    prefetch,
    rounded_up,
    splat,
    spread_stride,
    stack,
    store,
    vector,
)
from uatr_jax.ops.cpu.windows import (
    CHUNK,
    FIELDS,
    OWN,
    POINTERS,
    ZEROS,
    Plan,
    locate,
    share,
    strike_padding,
)

WIDTHS = (1, 2, 4, 8)
_HALF = LANES // 2
# The weight gradient takes up to this many taps at once, and so may overrun the last.
_MOST_AT_ONCE = 9
_SPARE_POINTERS = POINTERS + _MOST_AT_ONCE * CHUNK
# Pixels that go through all the channels together: a multiple of every tile's rows.
_STRIP = 24


@kernel
def _first_channel(channels: int, start: int) -> int:
    """The last register overlaps the one before it, so that no load needs a mask."""
    return min(start, channels - LANES)


@kernel
def _exchange_weights(plan: Plan, weights: Pointer, packed: Pointer, taps: int, back: bool) -> None:
    """Copies the kernel to the loops' layout, `[register, taps, width, LANES]`, or `back`."""
    held = min(plan.inputs, _HALF)
    for start in range(0, plan.outputs, LANES):
        first = _first_channel(plan.outputs, start)
        for tap in range(plan.row_taps * plan.column_taps):
            for number in range(plan.inputs):
                lanes = at(packed, (start * taps + tap * LANES) * plan.inputs + number * LANES)
                k = number & held - 1
                for lane in range(LANES):
                    source, target = number - k + (lane & held - 1), lane ^ k
                    if plan.transposed:
                        source, target = target, (lane & -plan.inputs) + source
                    place = (tap * plan.inputs + (source & plan.inputs - 1)) * plan.outputs
                    if back:
                        weights[place + first + target] = lanes[lane]
                    else:
                        lanes[lane] = weights[place + first + target]


@kernel
def _channels_of(plan: Plan, packed: Pointer, channel: int) -> tuple[int, Vector]:
    """As `pairs_of`, for inputs in float32, which lie as the outputs do."""
    return channel, splat(0.0)


_unmoved = instruction(vector)(lambda _builder, value, _order: value)


def _outputs(width: int, rounding: bool) -> Any:
    held = min(width, _HALF)
    # Of the 2 * LANES registers, each row takes `held` for its sums and one for its input.
    rows = max(count for count in (3, 4, 6, 8) if count <= ROWS and count * (held + 1) < 2 * LANES)
    read = load if held == width else load_half
    add = add_pair_products if rounding else add_product
    find, arranged = (pairs_of, permuted) if rounding else (_channels_of, _unmoved)

    @kernel
    def strip(
        plan: Plan, pixels: int, packed: Pointer, sources: Pointer, staged: Any, around: Any
    ) -> Pointer:
        (out, stride), (zeros, targets, coming) = staged, around
        taps, channels = plan.row_taps * plan.column_taps, plan.outputs
        sums, values = stack(splat(0.0), SUMS), stack(splat(0.0), ROWS)
        ahead, leading = _STRIP * channels, 0 if plan.transposed else taps - 1
        strike_padding(taps, sources, pixels, rows, zeros)
        lines = (rows * plan.input_floats - 1) // plan.output_floats + 1
        for pixel in range(0, pixels, rows):
            for start in range(0, channels, LANES):
                channel = _first_channel(channels, start)
                first, order = find(plan, packed, channel)
                if rounding:  # Its sources are in scratch memory.
                    coming = fetch(coming, lines)
                for row in range(rows):
                    if not rounding:
                        prefetch(sources[leading * CHUNK + pixel + row], channel + ahead)
                    prefetch(targets[pixel + row], channel + ahead)
                for index in range(rows * held):
                    sums[index] = splat(0.0)
                for tap in range(taps):
                    under = at(sources, tap * CHUNK + pixel)
                    if address_of(under[0]) == 0:
                        continue
                    weights = at(packed, (start * taps + tap * LANES) * width)
                    for half in range(0, width, held):
                        for row in range(rows):
                            values[row] = arranged(read(under[row], first + half), order)
                        for k in range(held):
                            weight = load(weights, (half + k) * LANES)
                            for row in range(rows):
                                sums[row * held + k] = add(
                                    sums[row * held + k], values[row], weight
                                )
                for row in range(rows):
                    total = sums[row * held]
                    for k in range(1, held):
                        total = total + exchanged(sums[row * held + k], k)
                    store(out, (pixel + row) * stride + channel, total)
        return coming

    return strip


def _weights(width: int) -> Any:
    held = min(width, _HALF)
    together = max(count for count in (1, 3, _MOST_AT_ONCE) if count * held <= SUMS)
    read = load if held == width else load_half

    @kernel
    def strip(plan: Plan, pixels: int, packed: Pointer, sources: Pointer, targets: Pointer) -> None:
        taps, ahead = plan.row_taps * plan.column_taps, _STRIP * plan.outputs
        sums, values = stack(splat(0.0), SUMS), stack(splat(0.0), _MOST_AT_ONCE)
        for start in range(0, plan.outputs, LANES):
            channel = _first_channel(plan.outputs, start)
            for pixel in range(pixels):
                prefetch(targets[pixel], channel + ahead)
                prefetch(sources[(taps - 1) * CHUNK + pixel], channel + ahead)
            for first in range(0, taps, together):
                out = at(packed, (start * (taps + _MOST_AT_ONCE) + first * LANES) * width)
                for half in range(0, width, held):
                    for index in range(together * held):
                        sums[index] = splat(0.0)
                    for pixel in range(pixels):
                        under, dy = (
                            at(sources, first * CHUNK + pixel),
                            load(targets[pixel], channel),
                        )
                        for tap in range(together):
                            values[tap] = read(under[tap * CHUNK], channel + half)
                        for k in range(held):
                            moved = exchanged(dy, k)
                            for tap in range(together):
                                sums[tap * held + k] = sums[tap * held + k] + values[tap] * moved
                    for tap in range(together):
                        for k in range(held):
                            place = (tap * width + half + k) * LANES
                            store(out, place, load(out, place) + sums[tap * held + k])

    return strip


_weights_1, _weights_2, _weights_4, _weights_8 = map(_weights, WIDTHS)


def _convolve(rounding: bool) -> Any:
    outputs_1, outputs_2, outputs_4, outputs_8 = (_outputs(width, rounding) for width in WIDTHS)

    def convolve(frame: Pointer, task: int) -> None:
        plan = Plan(*widened(plan_start(frame), FIELDS))
        x, y, packed = operand(frame, OWN), result(frame, OUTPUT), result(frame, PACKED)
        taps, zeros = plan.row_taps * plan.column_taps, operand(frame, ZEROS)
        if task < 0:
            tabulate(frame, plan)
            if rounding:
                pair_weights(plan, operand(frame, OWN + 1), packed)
            else:
                _exchange_weights(plan, operand(frame, OWN + 1), packed, taps, False)
            return
        first, stop, _, _ = share(plan, task)
        sources, targets, stride = stack(x, POINTERS), stack(y, CHUNK), spread_stride(plan.outputs)
        staged, terms, coming = allocate(_STRIP * stride), plan.inputs, x
        if rounding:
            terms, copy = plan.inputs // 2, empty_copy()
        for chunk in range(first, stop, CHUNK):
            locate(frame, plan, x, y, chunk, sources, targets)
            if rounding:
                copy = round_chunk(plan, sources, zeros, copy)
                coming = floats(copy[3])
            for pixel in range(0, min(CHUNK, stop - chunk), _STRIP):
                pixels, outs = min(_STRIP, stop - chunk - pixel), at(targets, pixel)
                around = zeros, outs, coming
                work = plan, pixels, packed, at(sources, pixel), (staged, stride), around
                if terms == 1:
                    coming = outputs_1(*work)
                elif terms == 2:
                    coming = outputs_2(*work)
                elif terms == 4:
                    coming = outputs_4(*work)
                else:
                    coming = outputs_8(*work)
                finish(frame, plan, chunk + pixel, staged, (pixels, plan.outputs, stride), outs, 0)
        release(staged)
        if rounding:
            release(copy[0])

    return convolve


convolve, rounded_convolve = exact_and_rounded(_convolve)


def weight_gradient(frame: Pointer, task: int) -> None:
    if task < 0:
        return
    plan = Plan(*widened(plan_start(frame), FIELDS))
    x, dy, taps = operand(frame, OWN), operand(frame, OWN + 1), plan.row_taps * plan.column_taps
    first, stop, _, _ = share(plan, task)
    sources, targets = stack(x, _SPARE_POINTERS), stack(dy, CHUNK)
    for slot in range(taps * CHUNK, (taps + _MOST_AT_ONCE) * CHUNK):
        sources[slot] = operand(frame, ZEROS)
    size = rounded_up(plan.outputs, LANES) * (taps + _MOST_AT_ONCE) * plan.inputs
    packed = allocate(size)
    for start in range(0, size, LANES):
        store(packed, start, splat(0.0))
    for chunk in range(first, stop, CHUNK):
        locate(frame, plan, x, dy, chunk, sources, targets)
        for pixel in range(0, min(CHUNK, stop - chunk), _STRIP):
            pixels = min(_STRIP, stop - chunk - pixel)
            work = plan, pixels, packed, at(sources, pixel), at(targets, pixel)
            if plan.inputs == 1:
                _weights_1(*work)
            elif plan.inputs == 2:
                _weights_2(*work)
            elif plan.inputs == 4:
                _weights_4(*work)
            else:
                _weights_8(*work)
    gradient = at(result(frame, 0), task * taps * plan.inputs * plan.outputs)
    _exchange_weights(plan, gradient, packed, taps + _MOST_AT_ONCE, True)
    release(packed)
