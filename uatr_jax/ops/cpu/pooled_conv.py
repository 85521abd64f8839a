"""An unpadded convolution along one row, then a max pool, with a gradient that skips the zeros.

Behind a pool, a ReLU and dropout, seven in eight of a convolution's outputs have no gradient.
"""

from typing import Any

import numpy as np
from jax import Array

from uatr_jax.ops import reference
from uatr_jax.ops.cpu import conv, pool, pooled_winograd
from uatr_jax.ops.cpu.ffi import allocate, operand, plan_start, release, result, widened
from uatr_jax.ops.cpu.launch import launch
from uatr_jax.ops.cpu.simd import LANES, Pointer, at, load, splat, stack, store
from uatr_jax.ops.geometry import MOST_TAPS, Geometry
from uatr_jax.ops.op import Op

TASKS, TASK_EXAMPLES = 16, 16
# The gradient passes over an example for each output, so the example must stay in the cache.
MOST_EXAMPLE_FLOATS = 8192
_VECTORS = 12 if LANES == 16 else 6  # Of weights and of sums, all in registers.
STRIP = _VECTORS * LANES


def backward(frame: Pointer, task: int) -> None:
    """The kernel and its gradient are turned to `[outputs, taps * inputs]`."""
    if task < 0:
        return
    batch, per_task, length, inputs, pooled, outputs, window, size = widened(plan_start(frame), 8)
    dkernel, weights, sums = (
        at(result(frame, 1), task * outputs * window),
        stack(splat(0.0), _VECTORS),
        stack(splat(0.0), _VECTORS),
    )
    turned, values = operand(frame, 1), allocate(2 * pooled)
    starts = at(values, pooled)
    for place in range(0, outputs * window, LANES):
        store(dkernel, place, splat(0.0))
    for example in range(task * per_task, min((task + 1) * per_task, batch)):
        x, dx = (
            at(operand(frame, 0), example * length * inputs),
            at(result(frame, 0), example * length * inputs),
        )
        dy, winners = (
            at(operand(frame, 2), example * pooled * outputs),
            at(operand(frame, 3), example * pooled * outputs),
        )
        for place in range(0, length * inputs, LANES):
            store(dx, place, splat(0.0))
        for output in range(outputs):
            used = 0
            for step in range(pooled):
                values[used] = gradient = dy[step * outputs + output]
                starts[used] = np.float32(step * size) + winners[step * outputs + output]
                used += gradient != 0
            for strip in range(0, window if used else 0, STRIP):
                for v in range(_VECTORS):
                    weights[v] = load(turned, output * window + strip + v * LANES)
                    sums[v] = load(dkernel, output * window + strip + v * LANES)
                for index in range(used):
                    value, start = splat(values[index]), np.int64(starts[index]) * inputs + strip
                    for v in range(_VECTORS):
                        sums[v] = sums[v] + value * load(x, start + v * LANES)
                        store(
                            dx, start + v * LANES, load(dx, start + v * LANES) + value * weights[v]
                        )
                for v in range(_VECTORS):
                    store(dkernel, output * window + strip + v * LANES, sums[v])
    release(values)


def _taps(kernel: Array) -> Geometry:
    return Geometry((1, kernel.shape[1]))


def fits(size: int, x: Array, kernel: Array) -> bool:
    _, rows, length, inputs = x.shape
    return (
        rows == 1
        and _taps(kernel).describes(x.shape, kernel.shape)
        and _taps(kernel).fits_kernels(x.shape)
        and size <= min(length - kernel.shape[1] + 1, MOST_TAPS)
        # The gradient moves whole registers.
        and kernel.shape[1] * inputs % STRIP == 0
        and length * inputs % LANES == 0
        and length * inputs <= MOST_EXAMPLE_FLOATS
    )


def _noting_winners(size: int, x: Array, kernel: Array) -> tuple[Array, Array]:
    if pooled_winograd.fits(size, kernel):
        return pooled_winograd.noting_winners(x, kernel)
    [y] = conv.convolve(_taps(kernel), x, kernel)
    return pool.noting_winners(Geometry.tiles((1, size)), y)


def _gradients(size: int, operands: Any, winners: Array, dy: Array) -> tuple[Array, Array]:
    x, kernel = operands
    turned, per_task = (
        kernel.reshape(-1, kernel.shape[3]).T,
        max(TASK_EXAMPLES, -(-len(x) // TASKS)),
    )
    tasks, plan = (
        -(-len(x) // per_task),
        [len(x), per_task, *x.shape[2:], dy.shape[2], *turned.shape, size],
    )
    shapes = [x.shape, (tasks, *turned.shape)]
    dx, dturned = launch(
        "pooled_conv.backward", tasks, plan, [x, turned, dy, winners], shapes, summed=1
    )
    return dx, dturned.T.reshape(kernel.shape)


convolve_and_pool = Op(
    reference=reference.convolve_and_pool,
    settings=1,
    fits=fits,
    compute=lambda *given: _noting_winners(*given)[0],
    forward=_noting_winners,
    backward=_gradients,
)
