"""The loops of BatchNorm and the activation after it, over `[rows, channels]`.

`terms` has a row for each of: the mean, the scale over the deviation, the bias, and for the
gradient the two corrections that come from the batch's statistics.
"""

from typing import NamedTuple

from uatr_jax.kernels.simd import (
    LANES,
    Pointer,
    Vector,
    at,
    clip,
    if_less,
    kernel,
    load_some,
    sigmoid,
    splat,
    store_some,
)

ACTIVATIONS = ("identity", "relu", "silu", "relu6", "hard_swish")
_IDENTITY, _RELU, _SILU, _RELU6, _HARD_SWISH = range(len(ACTIVATIONS))
# Rows that are summed in registers, which also keeps the rounding of a long sum small.
STRIP = 16


class Plan(NamedTuple):
    rows: int
    channels: int
    rows_per_task: int
    activation: int


@kernel
def _activated(u: Vector, activation: int) -> Vector:
    if activation == _SILU:
        return u * sigmoid(u)
    if activation == _RELU:
        return if_less(u, splat(0.0), splat(0.0), u)
    if activation == _RELU6:
        return clip(u, 0.0, 6.0)
    if activation == _HARD_SWISH:
        return u * clip(u * splat(1 / 6) + splat(0.5), 0.0, 1.0)
    return u


@kernel
def _pulled_back(dy: Vector, u: Vector, activation: int) -> Vector:
    zero = splat(0.0)
    if activation == _SILU:
        gate = sigmoid(u)
        return dy * (gate + gate * (u - u * gate))
    if activation == _RELU:
        return if_less(zero, u, dy, zero)
    if activation == _RELU6:
        return if_less(zero, u, if_less(u, splat(6.0), dy, zero), zero)
    if activation == _HARD_SWISH:
        bent = dy * (u * splat(1 / 3) + splat(0.5))
        return if_less(splat(-3.0), u, if_less(u, splat(3.0), bent, dy), zero)
    return dy


@kernel
def _rows(plan: Plan, task: int) -> tuple[int, int]:
    return task * plan.rows_per_task, min((task + 1) * plan.rows_per_task, plan.rows)


@kernel
def _term(plan: Plan, terms: Pointer, row: int, channel: int) -> Vector:
    return load_some(terms, row * plan.channels + channel, plan.channels - channel)


@kernel
def _add(plan: Plan, sums: Pointer, channel: int, fresh: bool, a: Vector, b: Vector) -> None:
    if not fresh:
        a, b = a + _term(plan, sums, 0, channel), b + _term(plan, sums, 1, channel)
    store_some(sums, channel, plan.channels - channel, a)
    store_some(sums, plan.channels + channel, plan.channels - channel, b)


@kernel
def moments(plan: Plan, task: int, x: Pointer, partials: Pointer) -> None:
    """The sums of `x` and of its square."""
    first, stop = _rows(plan, task)
    for strip in range(first, stop, STRIP):
        for channel in range(0, plan.channels, LANES):
            plain = squared = splat(0.0)
            for row in range(strip, min(strip + STRIP, stop)):
                value = _term(plan, x, row, channel)
                plain, squared = plain + value, squared + value * value
            sums = at(partials, 2 * task * plan.channels)
            _add(plan, sums, channel, strip == first, plain, squared)


@kernel
def normalise(plan: Plan, task: int, x: Pointer, terms: Pointer, y: Pointer) -> None:
    for row in range(*_rows(plan, task)):
        for channel in range(0, plan.channels, LANES):
            centred = _term(plan, x, row, channel) - _term(plan, terms, 0, channel)
            u = centred * _term(plan, terms, 1, channel) + _term(plan, terms, 2, channel)
            value = _activated(u, plan.activation)
            store_some(y, row * plan.channels + channel, plan.channels - channel, value)


@kernel
def gradient_sums(
    plan: Plan, task: int, x: Pointer, dy: Pointer, terms: Pointer, du: Pointer, partials: Pointer
) -> None:
    """The gradient `du` before the activation, its sum, and that of its product with `x - mean`."""
    first, stop = _rows(plan, task)
    sums = at(partials, 2 * task * plan.channels)
    for row in range(first, stop):
        for channel in range(0, plan.channels, LANES):
            centred = _term(plan, x, row, channel) - _term(plan, terms, 0, channel)
            u = centred * _term(plan, terms, 1, channel) + _term(plan, terms, 2, channel)
            value = _pulled_back(_term(plan, dy, row, channel), u, plan.activation)
            store_some(du, row * plan.channels + channel, plan.channels - channel, value)
            _add(plan, sums, channel, row == first, value, value * centred)


@kernel
def input_gradient(
    plan: Plan, task: int, x: Pointer, du: Pointer, terms: Pointer, dx: Pointer
) -> None:
    for row in range(*_rows(plan, task)):
        for channel in range(0, plan.channels, LANES):
            centred = _term(plan, x, row, channel) - _term(plan, terms, 0, channel)
            correction = _term(plan, terms, 2, channel) + centred * _term(plan, terms, 3, channel)
            value = (_term(plan, du, row, channel) - correction) * _term(plan, terms, 1, channel)
            store_some(dx, row * plan.channels + channel, plan.channels - channel, value)
