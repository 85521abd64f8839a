"""The loops of a convolution whose groups are so narrow that several share a register.

Lane `l` of sum number `k` holds what input channel `l` gives to output channel `l ^ k`. So the
inner loops are those of a depthwise convolution, and lanes are exchanged once, at the end.
Here the plan has one group with every output, and `inputs` is the width of the real groups.
"""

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
    exchanged,
    kernel,
    load,
    load_some,
    prefetch,
    splat,
    stack,
    store,
    store_some,
)
from uatr_jax.ops.cpu.windows import CHUNK, FIELDS, OWN, POINTERS, ZEROS, Plan, locate, share
from uatr_jax.ops.geometry import MOST_TAPS

WIDTHS = (1, 2, 4, 8)
_SUMS = ROWS * MOST_VECTORS
# The weight gradient takes up to this many taps at once, and so may overrun the last.
_MOST_AT_ONCE = 9


@kernel
def _place(plan: Plan, taps: int, tap: int, k: int, channel: int) -> int:
    """In the layout that the loops use: `[vector of channels, taps, k, LANES]`."""
    return ((channel // LANES * taps + tap) * plan.inputs + k) * LANES + channel % LANES


@kernel
def _weight(plan: Plan, tap: int, source: int, target: int) -> int:
    """In the kernel's own layout."""
    return (tap * plan.inputs + (source & plan.inputs - 1)) * plan.outputs + target


@kernel
def _pack(plan: Plan, weights: Pointer, packed: Pointer) -> None:
    taps = plan.row_taps * plan.column_taps
    for tap in range(taps):
        for k in range(plan.inputs):
            for start in range(0, plan.outputs, LANES):
                lanes = at(packed, _place(plan, taps, tap, k, start))
                store(lanes, 0, splat(0.0))
                for own in range(start, min(start + LANES, plan.outputs)):
                    source, target = (own ^ k, own) if plan.transposed else (own, own ^ k)
                    lanes[own - start] = weights[_weight(plan, tap, source, target)]


def _outputs(width: int) -> Any:
    rows = min(ROWS, _SUMS // width)

    @kernel
    def chunk(
        plan: Plan, pixels: int, packed: Pointer, sources: Pointer, targets: Pointer, zeros: Pointer
    ) -> None:
        taps, live = plan.row_taps * plan.column_taps, stack(pixels, MOST_TAPS)
        sums, values = stack(splat(0.0), _SUMS), stack(splat(0.0), ROWS)
        ahead, leading = 4 * ROWS * plan.outputs, 0 if plan.transposed else taps - 1
        for pixel in range(0, pixels, rows):
            used = 0
            for tap in range(taps):  # Those that see more than padding.
                inside = False
                for row in range(rows):
                    inside |= address_of(sources[tap * CHUNK + pixel + row]) != address_of(zeros)
                live[used] = tap
                used += inside
            for channel in range(0, plan.outputs, LANES):
                count = plan.outputs - channel
                for row in range(rows):
                    prefetch(sources[leading * CHUNK + pixel + row], channel + ahead)
                    prefetch(targets[pixel + row], channel + ahead)
                    for k in range(width):
                        sums[row * width + k] = splat(0.0)
                for index in range(used):
                    weights = at(packed, (channel * taps + live[index] * LANES) * width)
                    under = at(sources, live[index] * CHUNK + pixel)
                    for row in range(rows):
                        values[row] = load_some(under[row], channel, count)
                    for k in range(width):
                        weight = load(weights, k * LANES)
                        for row in range(rows):
                            sums[row * width + k] = sums[row * width + k] + values[row] * weight
                for row in range(rows):
                    total = sums[row * width]
                    for k in range(1, width):
                        total = total + exchanged(sums[row * width + k], k)
                    store_some(targets[pixel + row], channel, count, total)

    return chunk


def _weights(width: int) -> Any:
    together = max(count for count in (1, 3, _MOST_AT_ONCE) if count * width <= _SUMS)

    @kernel
    def chunk(plan: Plan, pixels: int, packed: Pointer, sources: Pointer, targets: Pointer) -> None:
        taps, ahead = plan.row_taps * plan.column_taps, pixels * plan.outputs
        sums, values = stack(splat(0.0), _SUMS), stack(splat(0.0), _MOST_AT_ONCE)
        for channel in range(0, plan.outputs, LANES):
            count = plan.outputs - channel
            for first in range(0, taps, together):
                out = at(packed, _place(plan, taps + _MOST_AT_ONCE, first, 0, channel))
                for index in range(together * width):
                    sums[index] = splat(0.0)
                for pixel in range(pixels):
                    under = at(sources, first * CHUNK + pixel)
                    dy = load_some(targets[pixel], channel, count)
                    prefetch(targets[pixel], channel + ahead)
                    prefetch(under[(together - 1) * CHUNK], channel + ahead)
                    for tap in range(together):
                        values[tap] = load_some(under[tap * CHUNK], channel, count)
                    for k in range(width):
                        moved = exchanged(dy, k)
                        for tap in range(together):
                            sums[tap * width + k] = sums[tap * width + k] + values[tap] * moved
                for index in range(together * width):
                    store(out, index * LANES, load(out, index * LANES) + sums[index])

    return chunk


_outputs_1, _outputs_2, _outputs_4, _outputs_8 = map(_outputs, WIDTHS)
_weights_1, _weights_2, _weights_4, _weights_8 = map(_weights, WIDTHS)
_SPARE_POINTERS, _STRIP = POINTERS + _MOST_AT_ONCE * CHUNK, 32


def convolve(frame: Pointer, task: int) -> None:
    plan = Plan(*widened(plan_start(frame), FIELDS))
    x, y, packed = operand(frame, OWN), result(frame, 0), result(frame, 1)
    if task < 0:
        _pack(plan, operand(frame, OWN + 1), packed)
        return
    first, stop, _, _ = share(plan, task)
    sources, targets = stack(x, POINTERS), stack(y, CHUNK)
    for chunk in range(first, stop, CHUNK):
        pixels = min(CHUNK, stop - chunk)
        locate(frame, plan, x, y, chunk, sources, targets)
        work = plan, pixels, packed, sources, targets, operand(frame, ZEROS)
        if plan.inputs == 1:
            _outputs_1(*work)
        elif plan.inputs == 2:
            _outputs_2(*work)
        elif plan.inputs == 4:
            _outputs_4(*work)
        else:
            _outputs_8(*work)
        finish(frame, plan, chunk, targets, pixels, 0, plan.outputs)


def weight_gradient(frame: Pointer, task: int) -> None:
    if task < 0:
        return
    plan = Plan(*widened(plan_start(frame), FIELDS))
    x, dy, taps = operand(frame, OWN), operand(frame, OWN + 1), plan.row_taps * plan.column_taps
    first, stop, _, _ = share(plan, task)
    sources, targets = stack(x, _SPARE_POINTERS), stack(dy, CHUNK)
    for slot in range(taps * CHUNK, (taps + _MOST_AT_ONCE) * CHUNK):
        sources[slot] = operand(frame, ZEROS)
    floats = -(-plan.outputs // LANES) * (taps + _MOST_AT_ONCE) * plan.inputs * LANES
    packed = allocate(floats)
    for start in range(0, floats, LANES):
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
    for tap in range(taps):
        for k in range(plan.inputs):
            for start in range(0, plan.outputs, LANES):
                lanes = at(packed, _place(plan, taps + _MOST_AT_ONCE, tap, k, start))
                for own in range(start, min(start + LANES, plan.outputs)):
                    gradient[_weight(plan, tap, own, own ^ k)] = lanes[own - start]
    release(packed)
