"""BatchNorm in kernels. `plain_norm` has the same three operations in plain JAX."""

import functools
import math
from collections.abc import Sequence

from jax import Array

from uatr_jax.ops import batch_norm, reference
from uatr_jax.ops.batch_norm import ACTIVATIONS
from uatr_jax.ops.cpu.launch import launch
from uatr_jax.ops.cpu.norm_loops import DY, TERMS, Plan
from uatr_jax.ops.cpu.simd import BUNDLE
from uatr_jax.ops.op import Op
from uatr_jax.ops.reference import Norm

MOST_TASKS, TASK_FLOATS = 32, 32_768


def _launch(
    name: str,
    settings: Norm,
    x: Array,
    operands: Sequence[Array],
    *,
    whole: int = 1,
    summed: int = 0,
    overwrites: int | None = None,
    **fields: int,
) -> list[Array]:
    """Gives `whole` results of the shape of `x`, then `summed` with a value for each channel."""
    channels = x.shape[-1]
    period = math.lcm(channels, BUNDLE)
    floats_per_task = period * max(-(-x.size // period // MOST_TASKS), TASK_FLOATS // period, 8)
    activation = ACTIVATIONS.index(settings.activation)
    plan = Plan(x.size, channels, period, floats_per_task, activation, **fields)
    tasks = -(-x.size // floats_per_task)
    shapes = [
        x.shape if whole else (1,),
        (TERMS, period),
        *[(tasks * period // channels, channels)] * summed,
    ]
    results = launch(
        f"norm_loops.{name}",
        tasks,
        plan,
        [x, *operands],
        shapes,
        summed=summed,
        divisor=x.size // channels if name == "moments" else 1,
        epsilon=settings.epsilon,
        overwrites=overwrites,
    )
    return [*results[:whole], *results[2:]]


def _normalise(
    settings: Norm, x: Array, terms: Sequence[Array], plus: Array | None, central: bool = False
) -> Array:
    operands = [*terms, x if plus is None else plus]
    return _launch("normalise", settings, x, operands, adding=plus is not None, central=central)[0]


def _gradient_sums(
    settings: Norm, x: Array, dy: Array, terms: Sequence[Array], plus: Array | None
) -> tuple[Array, Array, Array]:
    sum_up = functools.partial(_launch, "gradient_sums", settings, x, summed=2)
    if plus is None:
        # Handed on unchanged. XLA would otherwise copy it, for `_input_gradient` to overwrite.
        dy, dbias, dscale = sum_up([*terms, x, dy], overwrites=DY)
    elif settings.activation == "identity":
        dbias, dscale = sum_up([*terms, x, dy], whole=0)
    else:
        dy, dbias, dscale = sum_up([*terms, plus, dy], adding=1, overwrites=DY)
    return dy, dbias, dscale


def _input_gradient(
    settings: Norm,
    x: Array,
    dy: Array,
    terms: Sequence[Array],
    sums: Sequence[Array],
    in_place: bool,
) -> Array:
    operands, overwrites = [*terms, x, dy, *sums], DY if in_place else None
    return _launch("input_gradient", settings, x, operands, overwrites=overwrites)[0]


moments = Op(
    reference=reference.moments,
    fits=lambda x: x.ndim > 0,
    compute=lambda x: _launch("moments", Norm(), x, [], whole=0, summed=2),
)
normalise = Op(
    reference=reference.normalise,
    settings=1,
    fits=lambda settings, x, terms, plus: batch_norm.fits(settings, x.shape, terms, plus),
    compute=functools.partial(_normalise, central=True),
)
normalise_batch = batch_norm.in_training(
    _normalise, _gradient_sums, _input_gradient, in_kernels=True
)
