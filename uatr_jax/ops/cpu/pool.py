"""Max pooling. The forward pass notes each winning tap, and the gradient goes to that alone."""

from typing import Any

import numpy as np
from jax import Array

from uatr_jax.ops import reference
from uatr_jax.ops.cpu import windows
from uatr_jax.ops.cpu.ffi import operand, plan_start, result, widened
from uatr_jax.ops.cpu.launch import launch
from uatr_jax.ops.cpu.simd import (
    LANES,
    Pointer,
    address_of,
    at,
    if_less,
    load_some,
    prefetch,
    splat,
    stack,
    store_some,
)
from uatr_jax.ops.cpu.windows import CHUNK, FIELDS, OWN, POINTERS, ZEROS, Plan, locate, share
from uatr_jax.ops.geometry import Geometry
from uatr_jax.ops.op import Op

TASK_FLOATS = 65_536


def forward(frame: Pointer, task: int) -> None:
    """`plan.ending` says whether the winners are wanted."""
    if task < 0:
        return
    plan, x, y = Plan(*widened(plan_start(frame), FIELDS)), operand(frame, OWN), result(frame, 0)
    gap, zeros = (
        (address_of(result(frame, 1)) - address_of(y)) // 4,
        address_of(operand(frame, ZEROS)),
    )
    first, stop, _, _ = share(plan, task)
    sources, targets, taps = stack(x, POINTERS), stack(y, CHUNK), plan.row_taps * plan.column_taps
    for chunk in range(first, stop, CHUNK):
        locate(frame, plan, x, y, chunk, sources, targets)
        for pixel in range(min(CHUNK, stop - chunk)):
            for channel in range(0, plan.outputs, LANES):
                count, largest, winner = plan.outputs - channel, splat(-np.inf), splat(0.0)
                spoilt = zero = splat(0.0)  # Carries a NaN, which no comparison would.
                for tap in range(taps):
                    if address_of(sources[tap * CHUNK + pixel]) != zeros:
                        prefetch(sources[tap * CHUNK + pixel], channel + 1024)
                        value = load_some(sources[tap * CHUNK + pixel], channel, count)
                        winner = if_less(largest, value, splat(np.float64(tap)), winner)
                        largest = if_less(largest, value, value, largest)
                        spoilt = spoilt + if_less(
                            value, zero, zero, if_less(zero, value, zero, value)
                        )
                store_some(targets[pixel], channel, count, largest + spoilt)
                if plan.ending:
                    store_some(at(targets[pixel], gap), channel, count, winner)


def backward(frame: Pointer, task: int) -> None:
    """A task has whole images, so no other adds to its part of the gradient."""
    if task < 0:
        return
    plan, dy, dx = Plan(*widened(plan_start(frame), FIELDS)), operand(frame, OWN), result(frame, 0)
    gap = (address_of(operand(frame, OWN + 1)) - address_of(dy)) // 4
    first, stop, _, _ = share(plan, task)
    sources, targets, taps = stack(dx, POINTERS), stack(dy, CHUNK), plan.row_taps * plan.column_taps
    zeros, zero = address_of(operand(frame, ZEROS)), splat(0.0)
    cleared = first // (plan.rows * plan.columns) * plan.input_floats
    end = stop // (plan.rows * plan.columns) * plan.input_floats
    for chunk in range(first, stop, CHUNK):
        pixels = min(CHUNK, stop - chunk)
        locate(frame, plan, dx, dy, chunk, sources, targets)
        # Cleared only as far as this chunk reaches, so that it is still in the cache.
        reach = end if chunk + pixels == stop else cleared
        for tap in range(taps):
            for pixel in range(pixels):
                address = address_of(sources[tap * CHUNK + pixel])
                if address != zeros:
                    reach = max(reach, (address - address_of(dx)) // 4 + plan.outputs)
        for place in range(cleared, reach, LANES):
            store_some(dx, place, reach - place, zero)
        cleared = reach
        for pixel in range(pixels):
            for channel in range(0, plan.outputs, LANES):
                count = plan.outputs - channel
                value = load_some(targets[pixel], channel, count)
                winner = load_some(at(targets[pixel], gap), channel, count)
                for tap in range(taps):
                    under = sources[tap * CHUNK + pixel]
                    if address_of(under) != zeros:
                        miss = winner - splat(np.float64(tap))
                        own = if_less(miss * miss, splat(0.5), value, zero)
                        store_some(under, channel, count, load_some(under, channel, count) + own)


def _launch(
    name: str,
    geometry: Geometry,
    shape: tuple[int, ...],
    operands: list[Array],
    noting: bool = False,
) -> list[Array]:
    pooled = (shape[0], *geometry.outputs(shape), shape[3])
    tables, images = (
        windows.tables(geometry, shape, pooled),
        max(TASK_FLOATS // int(np.prod(shape[1:])), 1),
    )
    plan = windows.plan_for(tables, shape, pooled, images * pooled[1] * pooled[2])
    shapes = [shape] if name == "backward" else [pooled, pooled if noting else (1,)]
    plan = plan._replace(outputs=shape[3], ending=noting)
    return launch(f"pool.{name}", -(-shape[0] // images), plan, [*tables, *operands], shapes)


def noting_winners(geometry: Geometry, x: Array) -> tuple[Array, Array]:
    y, winners = _launch("forward", geometry, x.shape, [x], noting=True)
    return y, winners


def _gradient(geometry: Geometry, operands: Any, winners: Array, dy: Array) -> list[Array]:
    [x] = operands
    return _launch("backward", geometry, x.shape, [dy, winners])


max_pool = Op(
    reference=reference.max_pool,
    settings=1,
    fits=lambda geometry, x: geometry.covers(x.shape) and geometry.fits_kernels(x.shape),
    compute=lambda geometry, x: _launch("forward", geometry, x.shape, [x])[0],
    forward=noting_winners,
    backward=_gradient,
)
