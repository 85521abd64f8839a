"""LayerNorm over the last axis, in one pass each way."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from uatr_jax.ops import reference
from uatr_jax.ops.cpu.ffi import operand, plan_start, result, widened
from uatr_jax.ops.cpu.launch import launch
from uatr_jax.ops.cpu.norm_loops import inverse_std
from uatr_jax.ops.cpu.simd import (
    LANES,
    Pointer,
    Vector,
    at,
    kernel,
    lane_sum,
    load_some,
    only_some,
    splat,
    store_some,
)
from uatr_jax.ops.op import Op

MOST_TASKS, TASK_FLOATS = 32, 32_768


class Plan(NamedTuple):
    rows: int
    width: int
    rows_per_task: int


@kernel
def _mean(total: Vector, width: int) -> Vector:
    return lane_sum(total) * splat(1 / width)


@kernel
def _statistics(frame: Pointer, x: Pointer, width: int) -> tuple[Vector, Vector]:
    total = squares = splat(0.0)
    for start in range(0, width, LANES):
        total = total + load_some(x, start, width - start)
    mean = _mean(total, width)
    for start in range(0, width, LANES):
        centred = only_some(load_some(x, start, width - start) - mean, width - start)
        squares = squares + centred * centred
    return mean, inverse_std(frame, _mean(squares, width))


def forward(frame: Pointer, task: int) -> None:
    rows, width, per_task = widened(plan_start(frame), 3)
    scale, bias = operand(frame, 1), operand(frame, 2)
    for row in range(max(task, 0) * per_task, min((task + 1) * per_task, rows)):
        x, y = at(operand(frame, 0), row * width), at(result(frame, 0), row * width)
        mean, inverse = _statistics(frame, x, width)
        for start in range(0, width, LANES):
            count = width - start
            scaled = (load_some(x, start, count) - mean) * inverse * load_some(scale, start, count)
            store_some(y, start, count, scaled + load_some(bias, start, count))


def backward(frame: Pointer, task: int) -> None:
    rows, width, per_task = widened(plan_start(frame), 3)
    scale, first = operand(frame, 1), max(task, 0) * per_task
    dscale, dbias = at(result(frame, 1), task * width), at(result(frame, 2), task * width)
    for row in range(first, min((task + 1) * per_task, rows)):
        x, dy = at(operand(frame, 0), row * width), at(operand(frame, 2), row * width)
        mean, inverse = _statistics(frame, x, width)
        shift = tilt = splat(0.0)
        for start in range(0, width, LANES):
            count, kept = width - start, width - start if row > first else 0
            normalised, own = (
                (load_some(x, start, count) - mean) * inverse,
                load_some(dy, start, count),
            )
            store_some(dscale, start, count, load_some(dscale, start, kept) + own * normalised)
            store_some(dbias, start, count, load_some(dbias, start, kept) + own)
            own = own * load_some(scale, start, count)
            shift, tilt = shift + own, tilt + own * normalised
        shift, tilt, dx = _mean(shift, width), _mean(tilt, width), at(result(frame, 0), row * width)
        for start in range(0, width, LANES):
            count = width - start
            normalised = (load_some(x, start, count) - mean) * inverse
            own = load_some(dy, start, count) * load_some(scale, start, count)
            store_some(dx, start, count, (own - shift - normalised * tilt) * inverse)


def _plan(x: Array) -> tuple[int, Plan]:
    rows, width = int(np.prod(x.shape[:-1])), x.shape[-1]
    rows_per_task = max(-(-rows // MOST_TASKS), TASK_FLOATS // width, 1)
    return -(-rows // rows_per_task), Plan(rows, width, rows_per_task)


def _normalise(epsilon: float, x: Array, scale: Array, bias: Array) -> Array:
    return launch("layer_norm.forward", *_plan(x), [x, scale, bias], [x.shape], epsilon=epsilon)[0]


def _gradients(epsilon: float, operands: Any, _: Any, dy: Array) -> list[Array]:
    x, scale, _ = operands
    tasks, plan = _plan(x)
    shapes = [x.shape, *[(tasks, plan.width)] * 2]
    return launch(
        "layer_norm.backward", tasks, plan, [x, scale, dy], shapes, summed=2, epsilon=epsilon
    )


normalise = Op(
    reference=reference.layer_norm,
    settings=1,
    fits=lambda _, x, scale, bias: x.ndim > 0 and scale.shape == bias.shape == x.shape[-1:],
    compute=_normalise,
    backward=_gradients,
)
