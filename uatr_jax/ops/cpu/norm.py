"""BatchNorm in kernels. `models.layers.plain_norm` has the same three operations in plain JAX."""

import functools
import math
from collections.abc import Sequence

from jax import Array

from uatr_jax.ops import batch_norm, reference
from uatr_jax.ops.batch_norm import ACTIVATIONS
from uatr_jax.ops.cpu.launch import launch
from uatr_jax.ops.cpu.norm_loops import DY, TERMS, Plan
from uatr_jax.ops.cpu.simd import LANES
from uatr_jax.ops.op import Op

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


def _normalise(
    activation: str, x: Array, terms: Sequence[Array], plus: Array | None, central: bool = False
) -> Array:
    fields = dict(
        activation=ACTIVATIONS.index(activation), adding=plus is not None, central=central
    )
    return _launch("normalise", x, [*terms, x if plus is None else plus], 1, **fields)[0]


def _gradient_sums(
    activation: str, x: Array, dy: Array, terms: Sequence[Array], plus: Array | None
) -> tuple[Array, Array, Array]:
    kind = ACTIVATIONS.index(activation)
    if plus is None or activation == "identity":
        dbias, dscale = _launch("gradient_sums", x, [*terms, x, dy], 0, 2, activation=kind)
    else:
        fields = dict(activation=kind, adding=1, overwrites=DY)
        dy, dbias, dscale = _launch("gradient_sums", x, [*terms, plus, dy], 1, 2, **fields)
    return dy, dbias, dscale


def _input_gradient(
    activation: str,
    x: Array,
    dy: Array,
    terms: Sequence[Array],
    sums: Sequence[Array],
    in_place: bool,
) -> Array:
    fields = dict(activation=ACTIVATIONS.index(activation)) | (
        dict(overwrites=DY) if in_place else {}
    )
    return _launch("input_gradient", x, [*terms, x, dy, *sums], 1, **fields)[0]


moments = Op(
    reference=reference.moments,
    fits=lambda x: x.ndim > 0,
    compute=lambda x: _launch("moments", x, [], 0, 2),
)
normalise = Op(
    reference=reference.normalise,
    settings=1,
    fits=lambda activation, x, terms, plus: batch_norm.fits(activation, x.shape, terms, plus),
    compute=functools.partial(_normalise, central=True),
)
normalise_batch = batch_norm.in_training(
    _normalise, _gradient_sums, _input_gradient, in_kernels=True
)
