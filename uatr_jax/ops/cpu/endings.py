"""What a convolution does to its outputs on their way from scratch memory to the result."""

import numpy as np

from uatr_jax.ops.cpu.activations import activated
from uatr_jax.ops.cpu.ffi import operand, result
from uatr_jax.ops.cpu.norm_loops import inverse_std
from uatr_jax.ops.cpu.simd import (
    BUNDLE,
    LANES,
    TOGETHER,
    Pointer,
    at,
    kernel,
    load,
    load_bundle,
    load_some,
    rounded_up,
    splat,
    stack,
    store,
    store_some,
)
from uatr_jax.ops.cpu.windows import OWN, Plan

# Nothing; the sums for BatchNorm in training; BatchNorm at rest; and that with a shortcut, which
# lies where the output is to go. That keeps one array fewer in the cache.
PLAIN, MOMENTS, NORMALISE, NORMALISE_PLUS = range(4)
# After the input and the weights.
_MEAN, _VAR, _SCALE, _BIAS = range(OWN + 2, OWN + 6)
# The results. The table has each channel's gain and shift, with a spare register after each row.
OUTPUT, _TABLE, PACKED, _SUMS, _SQUARES = range(5)


@kernel
def tabulate(frame: Pointer, plan: Plan) -> None:
    """To be called once, before the tasks."""
    channels, table = plan.groups * plan.outputs, result(frame, _TABLE)
    for channel in range(0, channels if plan.ending >= NORMALISE else 0, LANES):
        count = channels - channel
        gain = inverse_std(frame, load_some(operand(frame, _VAR), channel, count))
        gain = gain * load_some(operand(frame, _SCALE), channel, count)
        mean = load_some(operand(frame, _MEAN), channel, count)
        shift = load_some(operand(frame, _BIAS), channel, count) - mean * gain
        store(table, channel, gain)
        store(table, channels + LANES + channel, shift)


@kernel
def _add_moments(
    sums: Pointer, squares: Pointer, fresh: bool, staged: Pointer, shape: tuple
) -> None:
    pixels, width, stride = shape
    plain, squared = stack(splat(0.0), TOGETHER), stack(splat(0.0), TOGETHER)
    for lane in range(0, width, LANES):
        for pixel in range(pixels, rounded_up(pixels, TOGETHER)):
            store(staged, pixel * stride + lane, splat(0.0))
        for own in range(TOGETHER):
            plain[own] = squared[own] = splat(0.0)
        for pixel in range(0, pixels, TOGETHER):
            for own in range(TOGETHER):
                value = load(staged, (pixel + own) * stride + lane)
                plain[own], squared[own] = plain[own] + value, squared[own] + value * value
        for own in range(1, TOGETHER):
            plain[0], squared[0] = plain[0] + plain[own], squared[0] + squared[own]
        kept = 0 if fresh else width - lane
        store_some(sums, lane, width - lane, plain[0] + load_some(sums, lane, kept))
        store_some(squares, lane, width - lane, squared[0] + load_some(squares, lane, kept))


@kernel
def finish(
    frame: Pointer,
    plan: Plan,
    chunk: int,
    staged: Pointer,
    shape: tuple[int, int, int],
    targets: Pointer,
    first: int,
) -> None:
    """Writes the pixels from `chunk` on, and their channels from `first` on.

    `shape` is the pixels, the channels and the stride of `staged`, with rows for whole bundles.
    """
    (pixels, width, stride), channels = shape, plan.groups * plan.outputs
    if plan.ending == MOMENTS:
        part, done = divmod(chunk, plan.pixels_per_task)
        sums = at(result(frame, _SUMS), part * channels + first)
        squares = at(result(frame, _SQUARES), part * channels + first)
        _add_moments(sums, squares, done == 0, staged, shape)
    gains = at(result(frame, _TABLE), first)
    shifts = at(gains, channels + LANES)
    rows, outs = stack(staged, TOGETHER), stack(staged, TOGETHER)
    values = stack(np.float32(0), BUNDLE)
    for pixel in range(0, pixels, TOGETHER):
        for own in range(TOGETHER):  # The last pixel may be written several times over.
            row = min(pixel + own, pixels - 1)
            rows[own], outs[own] = at(staged, row * stride), at(targets[row], first)
        for lane in range(0, width, LANES):
            for own in range(TOGETHER):
                store(values, own * LANES, load(rows[own], lane))
            if plan.ending >= NORMALISE:
                u = load_bundle(values, 0) * load(gains, lane) + load(shifts, lane)
                if plan.ending == NORMALISE_PLUS:
                    for own in range(TOGETHER):
                        store(values, own * LANES, load_some(outs[own], lane, width - lane))
                    u = u + load_bundle(values, 0)
                store(values, 0, activated(u, plan.activation))
            for own in range(TOGETHER):
                store_some(outs[own], lane, width - lane, load(values, own * LANES))
