"""Three taps along a row of one channel, then a max pool of three, in one pass.

There is so little arithmetic that the gradient repeats it, rather than read which tap won.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from uatr_jax.kernels.ffi import operand, plan_start, result, widened
from uatr_jax.kernels.launch import launch
from uatr_jax.kernels.simd import (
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


def convolve_and_pool(apart: Callable[[Array, Array], Array], x: Array, weights: Array) -> Array:
    """`apart` is the same function. It gives the input's gradient, which training never needs."""
    batch, _, length, _ = x.shape
    pooled, outputs = (length - SIZE + 1) // SIZE, weights.shape[3]
    work = -(-batch // TASK_EXAMPLES), [batch, length, pooled, outputs]

    @jax.custom_vjp
    def fused(*given: Array) -> Array:
        return launch("pooled_stem.forward", *work, given, [(batch, 1, pooled, outputs)])[0]

    def gradients(saved: Any, dy: Array) -> tuple[Array, Array]:
        shapes = [(work[0], *weights.shape)]
        [dweights] = launch("pooled_stem.weight_gradient", *work, [*saved, dy], shapes, summed=1)
        return jax.vjp(apart, *saved)[1](dy)[0], dweights

    fused.defvjp(lambda *given: (fused(*given), given), gradients)
    return fused(x, weights)
