"""What a convolution does to its outputs while they are still in the cache."""

from uatr_jax.ops.cpu.ffi import operand, result
from uatr_jax.ops.cpu.norm_loops import activated, inverse_std
from uatr_jax.ops.cpu.simd import (
    LANES,
    Pointer,
    address_of,
    at,
    kernel,
    load_some,
    splat,
    store_some,
)
from uatr_jax.ops.cpu.windows import OWN, Plan

# Nothing; the sums for BatchNorm in training; BatchNorm at rest; and that with a shortcut.
PLAIN, MOMENTS, NORMALISE, NORMALISE_PLUS = range(4)
# After the input and the weights.
_MEAN, _VAR, _SCALE, _BIAS, _PLUS = range(OWN + 2, OWN + 7)
# After the output and the scratch.
_SUMS, _SQUARES = 2, 3


@kernel
def finish(
    frame: Pointer, plan: Plan, chunk: int, targets: Pointer, pixels: int, first: int, width: int
) -> None:
    """For the `width` channels from `first` on, of the pixels from `chunk` on."""
    if plan.ending == PLAIN:
        return
    part, done = divmod(chunk, plan.pixels_per_task)
    for channel in range(first, first + width, LANES):
        count = first + width - channel
        if plan.ending == MOMENTS:
            plain = squared = splat(0.0)
            for pixel in range(pixels):
                value = load_some(targets[pixel], channel, count)
                plain, squared = plain + value, squared + value * value
            place, kept = part * plan.groups * plan.outputs + channel, count if done else 0
            sums, squares = result(frame, _SUMS), result(frame, _SQUARES)
            store_some(sums, place, count, plain + load_some(sums, place, kept))
            store_some(squares, place, count, squared + load_some(squares, place, kept))
            continue
        mean = load_some(operand(frame, _MEAN), channel, count)
        bias = load_some(operand(frame, _BIAS), channel, count)
        gain = inverse_std(frame, load_some(operand(frame, _VAR), channel, count))
        gain = gain * load_some(operand(frame, _SCALE), channel, count)
        adding, gap = plan.ending == NORMALISE_PLUS, 0
        if adding:  # The shortcut has the output's layout.
            gap = (address_of(operand(frame, _PLUS)) - address_of(result(frame, 0))) // 4
        for pixel in range(pixels):
            value = (load_some(targets[pixel], channel, count) - mean) * gain + bias
            if adding:
                value = value + load_some(at(targets[pixel], gap), channel, count)
            store_some(targets[pixel], channel, count, activated(value, plan.activation))
