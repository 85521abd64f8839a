"""An LSTM's recurrence, for which XLA runs some fifty small programs at each step."""

from typing import Any, NamedTuple

import jax
from jax import Array

from uatr_jax.ops import reference
from uatr_jax.ops.cpu.ffi import operand, plan_start, result, widened
from uatr_jax.ops.cpu.launch import launch
from uatr_jax.ops.cpu.simd import (
    LANES,
    Pointer,
    Vector,
    at,
    kernel,
    load,
    sigmoid,
    splat,
    stack,
    store,
)
from uatr_jax.ops.op import Op

TASK_EXAMPLES = 16
GATES = 4


class Plan(NamedTuple):
    batch: int
    steps: int
    width: int
    tanh: int


_FIELDS = len(Plan._fields)


@kernel
def _squashed(x: Vector, tanh: int) -> Vector:
    return sigmoid(x + x) * splat(2.0) - splat(1.0) if tanh else sigmoid(x)


@kernel
def _slope(y: Vector, tanh: int) -> Vector:
    """From the squashed value."""
    return splat(1.0) - y * y if tanh else y - y * y


@kernel
def _examples(plan: Plan, task: int) -> range:
    return range(task * TASK_EXAMPLES, min((task + 1) * TASK_EXAMPLES, plan.batch))


def forward(frame: Pointer, task: int) -> None:
    """Fills the gates, and the output and cell that each step begins with and the last leaves."""
    if task < 0:
        return
    plan = Plan(*widened(plan_start(frame), _FIELDS))
    weights, width, sums = operand(frame, 1), plan.width, stack(splat(0.0), GATES)
    for step in range(plan.steps):  # Outside, so that the processor can overlap the examples.
        for example in _examples(plan, task):
            row, state = (example * plan.steps + step) * GATES * width, example * (plan.steps + 1)
            drive, gates = at(operand(frame, 0), row), at(result(frame, 0), row)
            hidden = at(result(frame, 1), (state + step) * width)
            cells = at(result(frame, 2), (state + step) * width)
            for unit in range(0, 0 if step else width, LANES):
                store(hidden, unit, splat(0.0))
                store(cells, unit, splat(0.0))
            for unit in range(0, width, LANES):
                for gate in range(GATES):
                    sums[gate] = load(drive, gate * width + unit)
                for k in range(width):
                    for gate in range(GATES):
                        weight = load(weights, (k * GATES + gate) * width + unit)
                        sums[gate] = sums[gate] + splat(hidden[k]) * weight
                sums[0], sums[1] = sigmoid(sums[0]), sigmoid(sums[1] + splat(1.0))
                sums[2], sums[3] = _squashed(sums[2], plan.tanh), sigmoid(sums[3])
                for gate in range(GATES):
                    store(gates, gate * width + unit, sums[gate])
                cell = sums[1] * load(cells, unit) + sums[0] * sums[2]
                store(cells, width + unit, cell)
                store(hidden, width + unit, sums[3] * _squashed(cell, plan.tanh))


def backward(frame: Pointer, task: int) -> None:
    """The weights come turned. The last two results carry the state's gradient between steps."""
    if task < 0:
        return
    plan = Plan(*widened(plan_start(frame), _FIELDS))
    turned, width, sums = operand(frame, 3), plan.width, stack(splat(0.0), GATES)
    for step in range(plan.steps - 1, -1, -1):
        for example in _examples(plan, task):
            row, last = (example * plan.steps + step) * GATES * width, step == plan.steps - 1
            gates, ddrive = at(operand(frame, 1), row), at(result(frame, 0), row)
            cells = at(operand(frame, 2), (example * (plan.steps + 1) + step) * width)
            dhidden = at(result(frame, 1), example * width)
            dcells = at(result(frame, 2), example * width)
            for unit in range(0, width, LANES):
                admit, forget = load(gates, unit), load(gates, width + unit)
                candidate, emit = load(gates, 2 * width + unit), load(gates, 3 * width + unit)
                dy = load(at(operand(frame, 0), example * width) if last else dhidden, unit)
                shown = _squashed(load(cells, width + unit), plan.tanh)
                dcell = dy * emit * _slope(shown, plan.tanh)
                dcell = dcell if last else dcell + load(dcells, unit)
                store(ddrive, unit, dcell * candidate * _slope(admit, 0))
                store(ddrive, width + unit, dcell * load(cells, unit) * _slope(forget, 0))
                store(ddrive, 2 * width + unit, dcell * admit * _slope(candidate, plan.tanh))
                store(ddrive, 3 * width + unit, dy * shown * _slope(emit, 0))
                store(dcells, unit, dcell * forget)
            for unit in range(0, width, LANES):
                for gate in range(GATES):
                    sums[gate] = splat(0.0)
                for k in range(width):
                    for gate in range(GATES):
                        weight = load(turned, (gate * width + k) * width + unit)
                        sums[gate] = sums[gate] + splat(ddrive[gate * width + k]) * weight
                store(dhidden, unit, sums[0] + sums[1] + sums[2] + sums[3])


def _launch(name: str, tanh: bool, like: Array, *given: Any, **options: Any) -> list[Array]:
    batch, steps, gates = like.shape
    plan = Plan(batch, steps, gates // GATES, tanh)
    return launch(f"lstm.{name}", -(-batch // TASK_EXAMPLES), plan, *given, **options)


def _forward(tanh: bool, drive: Array, recurrent: Array) -> tuple[Array, Any]:
    states = (len(drive), drive.shape[1] + 1, len(recurrent))
    gates, hidden, cells = _launch(
        "forward", tanh, drive, [drive, recurrent], [drive.shape, states, states], overwrites=0
    )
    return hidden[:, -1], (gates, hidden, cells)


def _gradients(tanh: bool, given: Any, notes: Any, dy: Array) -> tuple[Array, Array]:
    (_, recurrent), (gates, hidden, cells) = given, notes
    operands, shapes = [dy, gates, cells, recurrent.T], [gates.shape, dy.shape, dy.shape]
    ddrive, *_ = _launch("backward", tanh, gates, operands, shapes, overwrites=1)
    before, after = (jax.lax.collapse(x, 0, 2) for x in (hidden[:, :-1], ddrive))
    return ddrive, before.T @ after


def _fits(_: bool, drive: Array, recurrent: Array) -> bool:
    width = len(recurrent)
    return width % LANES == 0 and drive.shape[2:] == recurrent.shape[1:] == (GATES * width,)


last_output = Op(
    reference=reference.last_output,
    settings=1,
    fits=_fits,
    compute=lambda *given: _forward(*given)[0],
    forward=_forward,
    backward=_gradients,
)
