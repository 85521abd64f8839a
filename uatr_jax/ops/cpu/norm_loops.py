"""The loops of BatchNorm and the activation after it.

They run over the flat array in whole bundles. The channels' terms are laid out over one
`period`, the least run of floats that holds whole pixels and whole bundles.
"""

from typing import NamedTuple

import numpy as np

from uatr_jax.ops.cpu.activations import activated, pulled_back
from uatr_jax.ops.cpu.ffi import epsilon, operand, plan_start, result, widened
from uatr_jax.ops.cpu.simd import (
    BUNDLE,
    LANES,
    LINE,
    Pointer,
    Vector,
    at,
    clip,
    fetch,
    kernel,
    load_bundle,
    load_some,
    load_some_bundled,
    splat,
    square_root,
    store,
    store_some,
)

# Operands. `_SPREAD` is the mean square or, in a central plan, the variance.
_X, _MEANS, _SPREAD, _SCALE, _BIASES, _PLUS, DY, _DU_SUM, _PRODUCT_SUM = range(9)
# Results, and the rows of the table among them.
_WHOLE, _TABLE, _FIRST_SUM, _SECOND_SUM = range(4)
_MEAN, _INVERSE_STD, _GAIN, _BIAS, _SHIFT, _TILT, TERMS = range(7)
# Floats by which reading runs ahead.
_AHEAD = 1024


class Plan(NamedTuple):
    floats: int
    channels: int
    period: int
    floats_per_task: int
    activation: int = 0
    adding: int = 0
    """Whether a shortcut is added before the activation."""
    central: int = 0


_FIELDS = len(Plan._fields)


@kernel
def inverse_std(frame: Pointer, variance: Vector) -> Vector:
    return splat(1.0) / square_root(variance + splat(epsilon(frame)))


@kernel
def _tabulate(frame: Pointer, plan: Plan, correcting: bool) -> None:
    table, share = result(frame, _TABLE), splat(np.float32(plan.channels / plan.floats))
    for channel in range(0, plan.channels, LANES):
        count = plan.channels - channel
        mean = load_some(operand(frame, _MEANS), channel, count)
        spread = load_some(operand(frame, _SPREAD), channel, count)
        variance = spread if plan.central else clip(spread - mean * mean, 0.0, np.inf)
        inverse = inverse_std(frame, variance)
        shift = tilt = mean
        if correcting:
            shift = share * load_some(operand(frame, _DU_SUM), channel, count)
            tilt = share * inverse * load_some(operand(frame, _PRODUCT_SUM), channel, count)
        gain = inverse * load_some(operand(frame, _SCALE), channel, count)
        terms = mean, inverse, gain, load_some(operand(frame, _BIASES), channel, count), shift, tilt
        for row in range(TERMS):
            for start in range(channel, plan.period, plan.channels):
                store_some(table, row * plan.period + start, count, terms[row])


@kernel
def _span(plan: Plan, task: int) -> tuple[int, int]:
    return task * plan.floats_per_task, min((task + 1) * plan.floats_per_task, plan.floats)


@kernel
def _span_from_end(plan: Plan, task: int) -> tuple[int, int]:
    """Starts on what the pass before left in the cache."""
    return _span(plan, (plan.floats - 1) // plan.floats_per_task - task)


@kernel
def _fetch_ahead(array: Pointer, place: int) -> None:
    fetch(at(array, place + _AHEAD), BUNDLE // LINE)


@kernel
def _read(array: Pointer, place: int, stop: int) -> Vector:
    _fetch_ahead(array, place)
    return load_some_bundled(array, place, stop - place)


@kernel
def _before_activation(
    plan: Plan, terms: Pointer, x: Pointer, plus: Pointer, place: int, stop: int
) -> tuple[Vector, Vector]:
    """The input less its mean, and what the activation is given."""
    centred = _read(x, place, stop) - load_bundle(terms, _MEAN * plan.period)
    u = centred * load_bundle(terms, _GAIN * plan.period) + load_bundle(terms, _BIAS * plan.period)
    return centred, u + _read(plus, place, stop) if plan.adding else u


@kernel
def _next(plan: Plan, phase: int) -> int:
    return phase + BUNDLE if phase + BUNDLE < plan.period else 0


@kernel
def _cleared(frame: Pointer, plan: Plan, task: int, which: int) -> Pointer:
    sums = at(result(frame, which), task * plan.period)
    for phase in range(0, plan.period, LANES):
        store(sums, phase, splat(0.0))
    return sums


def moments(frame: Pointer, task: int) -> None:
    if task < 0:
        return
    plan, x, phase = Plan(*widened(plan_start(frame), _FIELDS)), operand(frame, _X), 0
    sums, squares = (
        _cleared(frame, plan, task, _FIRST_SUM),
        _cleared(frame, plan, task, _SECOND_SUM),
    )
    first, stop = _span(plan, task)
    for place in range(first, stop, BUNDLE):
        value = _read(x, place, stop)
        store(sums, phase, load_bundle(sums, phase) + value)
        store(squares, phase, load_bundle(squares, phase) + value * value)
        phase = _next(plan, phase)


def normalise(frame: Pointer, task: int) -> None:
    plan, table, phase = Plan(*widened(plan_start(frame), _FIELDS)), result(frame, _TABLE), 0
    if task < 0:
        _tabulate(frame, plan, False)
        return
    x, plus, y = operand(frame, _X), operand(frame, _PLUS), result(frame, _WHOLE)
    first, stop = _span_from_end(plan, task)
    for place in range(first, stop, BUNDLE):
        terms = at(table, phase)
        _, u = _before_activation(plan, terms, x, plus, place, stop)
        _fetch_ahead(y, place)
        store_some(y, place, stop - place, activated(u, plan.activation))
        phase = _next(plan, phase)


def gradient_sums(frame: Pointer, task: int) -> None:
    """Of `du`, the gradient before the activation, and of its product with the normalised input.

    `du` itself is written only for a shortcut.
    """
    plan, table, phase = Plan(*widened(plan_start(frame), _FIELDS)), result(frame, _TABLE), 0
    if task < 0:
        _tabulate(frame, plan, False)
        return
    x, plus, dy = operand(frame, _X), operand(frame, _PLUS), operand(frame, DY)
    sums, products = (
        _cleared(frame, plan, task, _FIRST_SUM),
        _cleared(frame, plan, task, _SECOND_SUM),
    )
    (first, stop), out = _span(plan, task), result(frame, _WHOLE)
    for place in range(first, stop, BUNDLE):
        terms = at(table, phase)
        centred, u = _before_activation(plan, terms, x, plus, place, stop)
        du = pulled_back(_read(dy, place, stop), u, plan.activation)
        if plan.adding:
            store_some(out, place, stop - place, du)
        normalised = centred * load_bundle(terms, _INVERSE_STD * plan.period)
        store(sums, phase, load_bundle(sums, phase) + du)
        store(products, phase, load_bundle(products, phase) + du * normalised)
        phase = _next(plan, phase)


def input_gradient(frame: Pointer, task: int) -> None:
    plan, table, phase = Plan(*widened(plan_start(frame), _FIELDS)), result(frame, _TABLE), 0
    if task < 0:
        _tabulate(frame, plan, True)
        return
    x, dy, dx = operand(frame, _X), operand(frame, DY), result(frame, _WHOLE)
    first, stop = _span_from_end(plan, task)
    for place in range(first, stop, BUNDLE):
        terms = at(table, phase)
        centred, u = _before_activation(plan, terms, x, x, place, stop)
        du = pulled_back(_read(dy, place, stop), u, plan.activation)
        correction = load_bundle(terms, _SHIFT * plan.period) + centred * load_bundle(
            terms, _TILT * plan.period
        )
        store_some(
            dx, place, stop - place, (du - correction) * load_bundle(terms, _GAIN * plan.period)
        )
        phase = _next(plan, phase)
