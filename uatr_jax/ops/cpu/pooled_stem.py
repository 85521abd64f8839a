"""Three taps along a row of one channel, then a max pool of three, in one pass.

There is so little arithmetic that the gradient repeats it, rather than read which tap won.
"""

import functools
from typing import Any

import jax
from jax import Array

from uatr_jax.ops import reference
from uatr_jax.ops.conv import convolve_then_pool
from uatr_jax.ops.cpu.ffi import operand, plan_start, result, widened
from uatr_jax.ops.cpu.launch import launch
from uatr_jax.ops.cpu.simd import (
    LANES,
    Pointer,
    Vector,
    at,
    if_less,
    kernel,
    load,
    splat,
    stack,
    store,
)
from uatr_jax.ops.op import Op

SIZE, TASK_EXAMPLES = 3, 32


@kernel
def _convolved(x: Pointer, start: int, weights: Pointer, outputs: int) -> Vector:
    total = splat(x[start]) * load(weights, 0)
    for tap in range(1, SIZE):
        total = total + splat(x[start + tap]) * load(weights, tap * outputs)
    return total


def forward(frame: Pointer, task: int) -> None:
    if task < 0:
        return
    batch, length, pooled, outputs = widened(plan_start(frame), 4)
    for example in range(task * TASK_EXAMPLES, min((task + 1) * TASK_EXAMPLES, batch)):
        for step in range(pooled):
            x = at(operand(frame, 0), example * length + step * SIZE)
            y = at(result(frame, 0), (example * pooled + step) * outputs)
            for output in range(0, outputs, LANES):
                weights = at(operand(frame, 1), output)
                best = _convolved(x, 0, weights, outputs)
                for start in range(1, SIZE):
                    value = _convolved(x, start, weights, outputs)
                    best = if_less(value, best, best, value)
                store(y, output, best)


def weight_gradient(frame: Pointer, task: int) -> None:
    if task < 0:
        return
    batch, length, pooled, outputs = widened(plan_start(frame), 4)
    sums, under = stack(splat(0.0), SIZE), stack(splat(0.0), SIZE)
    for output in range(0, outputs, LANES):
        weights = at(operand(frame, 1), output)
        for tap in range(SIZE):
            sums[tap] = splat(0.0)
        for example in range(task * TASK_EXAMPLES, min((task + 1) * TASK_EXAMPLES, batch)):
            for step in range(pooled):
                x = at(operand(frame, 0), example * length + step * SIZE)
                best = _convolved(x, 0, weights, outputs)
                for tap in range(SIZE):
                    under[tap] = splat(x[tap])
                for start in range(1, SIZE):
                    value = _convolved(x, start, weights, outputs)
                    for tap in range(SIZE):
                        under[tap] = if_less(best, value, splat(x[start + tap]), under[tap])
                    best = if_less(best, value, value, best)
                dy = load(operand(frame, 2), (example * pooled + step) * outputs + output)
                for tap in range(SIZE):
                    sums[tap] = sums[tap] + dy * under[tap]
        for tap in range(SIZE):
            store(result(frame, 0), (task * SIZE + tap) * outputs + output, sums[tap])


def fits(size: int, x: Array, weights: Array) -> bool:
    _, rows, length, inputs = x.shape
    return (
        rows == inputs == 1
        and size == SIZE
        and length >= 2 * SIZE - 1
        and weights.shape[:3] == (1, SIZE, 1)
        and weights.shape[3] % LANES == 0
    )


def _plan(x: Array, weights: Array) -> tuple[int, list[int]]:
    batch, _, length, _ = x.shape
    pooled = (length - SIZE + 1) // SIZE
    return -(-batch // TASK_EXAMPLES), [batch, length, pooled, weights.shape[3]]


def _convolve_and_pool(_: int, x: Array, weights: Array) -> Array:
    tasks, plan = _plan(x, weights)
    batch, _, pooled, outputs = plan
    shapes = [(batch, 1, pooled, outputs)]
    return launch("pooled_stem.forward", tasks, plan, [x, weights], shapes)[0]


def _gradients(size: int, given: Any, _: Any, dy: Array) -> tuple[Array, Array]:
    x, weights = given
    tasks, plan = _plan(x, weights)
    shapes = [(tasks, *weights.shape)]
    [dweights] = launch("pooled_stem.weight_gradient", tasks, plan, [*given, dy], shapes, summed=1)
    apart = functools.partial(convolve_then_pool, size)  # Training never needs this gradient.
    return jax.vjp(apart, x, weights)[1](dy)[0], dweights


convolve_and_pool = Op(
    reference=reference.convolve_and_pool,
    settings=1,
    fits=fits,
    compute=_convolve_and_pool,
    backward=_gradients,
)
