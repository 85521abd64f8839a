"""What `narrow_loops` needs to work on pairs of inputs in bfloat16.

A group of `n` inputs is `n / 2` pairs, which are repeated across the lanes of the group's outputs
as they are loaded. So a group may also have half or twice as many outputs as inputs.
"""

import numpy as np

from uatr_jax.ops.cpu.bfloat16 import pair_along, paired
from uatr_jax.ops.cpu.ffi import allocate, floats, integers, release, words
from uatr_jax.ops.cpu.simd import (
    BUNDLE,
    LANES,
    Pointer,
    Vector,
    address_of,
    at,
    kernel,
    load,
    stack,
    store,
)
from uatr_jax.ops.cpu.windows import CHUNK, Plan

# The rounded input has room for the inputs of about this many chunks, which overlap.
_CHUNKS_KEPT = 3


@kernel
def _input_channels(plan: Plan) -> int:
    return plan.outputs // plan.group_outputs * plan.inputs


@kernel
def _order(plan: Plan, packed: Pointer) -> Pointer:
    """After the weights: for each output channel, which pair of the inputs its lane holds."""
    size = plan.row_taps * plan.column_taps * (plan.inputs >> 1) * plan.outputs
    return integers(address_of(at(packed, size)))


@kernel
def pair_weights(plan: Plan, weights: Pointer, packed: Pointer) -> None:
    """Copies the kernel to `[register, taps, pairs in a group, LANES]`."""
    taps, pairs, width = plan.row_taps * plan.column_taps, plan.inputs // 2, plan.group_outputs
    for channel in range(plan.outputs):
        _order(plan, packed)[channel] = channel // width * pairs + channel % pairs
    channels, step = _input_channels(plan), 1 if plan.transposed else plan.outputs
    places, halves = stack(step, LANES), stack(np.float32(0), BUNDLE)
    for start in range(0, plan.outputs, LANES):
        for k in range(pairs):
            for lane in range(LANES):
                source, target = 2 * (lane & pairs - 1), start + (lane ^ k)
                group, within = divmod(target, width)
                turned = within * channels + group * plan.inputs + source
                places[lane] = turned if plan.transposed else source * plan.outputs + target
            for tap in range(taps):
                own = at(weights, tap * plan.inputs * plan.outputs)
                for lane in range(LANES):
                    halves[lane], halves[LANES + lane] = own[places[lane]], own[places[lane] + step]
                place = (start * taps + tap * LANES) * pairs + k * LANES
                store(packed, place, paired(load(halves, 0), load(halves, LANES)))


@kernel
def pairs_of(plan: Plan, packed: Pointer, channel: int) -> tuple[int, Vector]:
    """Where the pairs for a register of outputs are loaded from, and the order to put them in."""
    order = _order(plan, packed)
    return order[channel] & -LANES, load(floats(address_of(order)), channel)


@kernel
def empty_copy() -> tuple[Pointer, int, int, int]:
    return allocate(0), 0, 0, 0


@kernel
def round_chunk(plan: Plan, sources: Pointer, zeros: Pointer, held: tuple) -> tuple:
    """Points `sources` at a rounded copy of the stretch of input that they lie in.

    `held` is the copy, the bytes of input that it has room for, and the addresses at which its
    stretch starts and stops. Only what it lacks is rounded, and it is given back as it then stands.
    """
    (copy, room, start, stop), count = held, plan.row_taps * plan.column_taps * CHUNK
    padding, low, high = address_of(zeros), 2**62, 0
    addresses, channels = words(address_of(sources)), _input_channels(plan)
    for slot in range(count):
        address = addresses[slot]
        low = min(low, 2**62 if address == padding else address)
        high = max(high, 0 if address == padding else address + 4 * channels)
    if high == 0:
        return held
    if low < start or low > stop or high - start > room:
        start = stop = low
    if high - low > room:
        release(copy)
        room = _CHUNKS_KEPT * (high - low)
        copy = allocate(room // 8)
    pair_along(floats(stop), (high - stop) // 4, at(copy, (stop - start) // 8))
    for slot in range(count):
        address = addresses[slot]
        moved = address_of(copy) + ((address - start) >> 1)
        addresses[slot] = padding if address == padding else moved
    return copy, room, start, max(high, stop)
