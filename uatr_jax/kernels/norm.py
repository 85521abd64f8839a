"""The passes of BatchNorm as JAX functions. `models.layers.plain_norm` has their plain equals.

Each is jitted so that layers of one shape are traced once.
"""

import functools
import math
from collections.abc import Sequence

import jax
from jax import Array

from uatr_jax.kernels.launch import launch
from uatr_jax.kernels.norm_loops import ACTIVATIONS, DY, TERMS, Plan
from uatr_jax.kernels.simd import LANES

MOST_TASKS, TASK_FLOATS = 32, 32_768


def _launch(
    name: str, x: Array, operands: Sequence[Array], whole: int, summed: int = 0, **fields: int
) -> list[Array]:
    """Gives `whole` results of the shape of `x`, then `summed` with a value for each channel."""
    channels, overwrites = x.shape[-1], fields.pop("overwrites", None)
    period = math.lcm(channels, LANES)
    floats_per_task = period * max(-(-x.size // period // MOST_TASKS), TASK_FLOATS // period, 8)
    plan, tasks = (
        Plan(x.size, channels, period, floats_per_task, **fields),
        -(-x.size // floats_per_task),
    )
    shapes = [
        x.shape if whole else (1,),
        (TERMS, period),
        *[(tasks * period // channels, channels)] * summed,
    ]
    results = launch(
        *(f"norm_loops.{name}", tasks, plan, [x, *operands], shapes),
        summed=summed,
        divisor=x.size // channels if name == "moments" else 1,
        overwrites=overwrites,
    )
    return [*results[:whole], *results[2:]]


@jax.jit
def moments(x: Array) -> list[Array]:
    return _launch("moments", x, [], 0, 2)


@functools.partial(jax.jit, static_argnames=("activation", "central"))
def normalise(
    x: Array, terms: Sequence[Array], plus: Array | None, activation: str, central: bool = False
) -> Array:
    fields = dict(
        activation=ACTIVATIONS.index(activation), adding=plus is not None, central=central
    )
    return _launch("normalise", x, [*terms, x if plus is None else plus], 1, **fields)[0]


@functools.partial(jax.jit, static_argnames="activation")
def gradient_sums(
    x: Array, dy: Array, terms: Sequence[Array], plus: Array | None, activation: str
) -> tuple[Array, Array, Array]:
    kind = ACTIVATIONS.index(activation)
    if plus is None or activation == "identity":
        dbias, dscale = _launch("gradient_sums", x, [*terms, x, dy], 0, 2, activation=kind)
    else:
        fields = dict(activation=kind, adding=1, overwrites=DY)
        dy, dbias, dscale = _launch("gradient_sums", x, [*terms, plus, dy], 1, 2, **fields)
    return dy, dbias, dscale


@functools.partial(jax.jit, static_argnames=("activation", "in_place"))
def input_gradient(
    x: Array,
    dy: Array,
    terms: Sequence[Array],
    sums: Sequence[Array],
    activation: str,
    in_place: bool,
) -> Array:
    fields = dict(activation=ACTIVATIONS.index(activation)) | (
        dict(overwrites=DY) if in_place else {}
    )
    return _launch("input_gradient", x, [*terms, x, dy, *sums], 1, **fields)[0]
