"""SimAM, on a bundle of one map's channels at a time, which stays in the cache for every pass."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from uatr_jax.ops import reference
from uatr_jax.ops.cpu.ffi import operand, plan_start, result, widened
from uatr_jax.ops.cpu.launch import launch
from uatr_jax.ops.cpu.simd import (
    BUNDLE,
    LINE,
    Pointer,
    Vector,
    at,
    fetch,
    kernel,
    load_some_bundled,
    sigmoid,
    store_some,
)
from uatr_jax.ops.op import Op
from uatr_jax.ops.reference import SIMAM_LAMBDA


class Plan(NamedTuple):
    pixels: int
    channels: int


@kernel
def _statistics(plan: Plan, x: Pointer, count: int) -> tuple[Vector, Vector]:
    """The mean, and what the squared deviations from it are multiplied by."""
    total = squares = load_some_bundled(x, 0, 0)
    for pixel in range(plan.pixels):
        total = total + load_some_bundled(x, pixel * plan.channels, count)
    mean = total * (1 / plan.pixels)
    for pixel in range(plan.pixels):
        centred = load_some_bundled(x, pixel * plan.channels, count) - mean
        squares = squares + centred * centred
    return mean, 0.25 / (squares * (1 / max(plan.pixels - 1, 1)) + SIMAM_LAMBDA)


def forward(frame: Pointer, task: int) -> None:
    """A task is one map."""
    plan = Plan(*widened(plan_start(frame), 2))
    for channel in range(0, plan.channels if task >= 0 else 0, BUNDLE):
        start, count = task * plan.pixels * plan.channels + channel, plan.channels - channel
        x, y = at(operand(frame, 0), start), at(result(frame, 0), start)
        mean, gain = _statistics(plan, x, count)
        for pixel in range(plan.pixels):
            place = pixel * plan.channels
            fetch(at(x, place + BUNDLE), BUNDLE // LINE)
            value = load_some_bundled(x, place, count)
            gate = sigmoid((value - mean) * (value - mean) * gain + 0.5)
            store_some(y, place, count, value * gate)


def backward(frame: Pointer, task: int) -> None:
    """First as if the statistics were constants, and then through them."""
    plan = Plan(*widened(plan_start(frame), 2))
    for channel in range(0, plan.channels if task >= 0 else 0, BUNDLE):
        start, count = task * plan.pixels * plan.channels + channel, plan.channels - channel
        x, dy = at(operand(frame, 0), start), at(operand(frame, 1), start)
        dx = at(result(frame, 0), start)
        mean, gain = _statistics(plan, x, count)
        shift = tilt = 0.0 * mean
        for pixel in range(plan.pixels):
            place = pixel * plan.channels
            fetch(at(x, place + BUNDLE), BUNDLE // LINE)
            fetch(at(dy, place + BUNDLE), BUNDLE // LINE)
            value, own = load_some_bundled(x, place, count), load_some_bundled(dy, place, count)
            centred = value - mean
            gate = sigmoid(centred * centred * gain + 0.5)
            through_gate = 2.0 * gain * centred * own * value * (gate - gate * gate)
            shift, tilt = shift + through_gate, tilt + through_gate * centred
            store_some(dx, place, count, own * gate + through_gate)
        shift, tilt = shift * (1 / plan.pixels), tilt * gain * (4 / max(plan.pixels - 1, 1))
        for pixel in range(plan.pixels):
            place = pixel * plan.channels
            correction = shift + tilt * (load_some_bundled(x, place, count) - mean)
            store_some(dx, place, count, load_some_bundled(dx, place, count) - correction)


def _launch(name: str, x: Array, *others: Any) -> list[Array]:
    plan = Plan(int(np.prod(x.shape[1:3])), x.shape[3])
    return launch(f"simam.{name}", len(x), plan, [x, *others], [x.shape])


simam = Op(
    reference=reference.simam,
    fits=lambda x: x.ndim == 4,
    compute=lambda x: _launch("forward", x)[0],
    backward=lambda operands, _, dy: _launch("backward", *operands, dy),
)
