"""The passes of BatchNorm as JAX functions. `models.layers.norm` has their plain equals.

Each is jitted so that layers of one shape are traced once.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from uatr_jax.kernels.launch import Kind, launch
from uatr_jax.kernels.norm_loops import ACTIVATIONS, Plan

MOST_TASKS, TASK_FLOATS = 64, 16_384


def _plan(x: Array, activation: str = "identity") -> tuple[int, Plan]:
    rows = x.size // x.shape[-1]
    rows_per_task = max(-(-rows // MOST_TASKS), TASK_FLOATS // x.shape[-1], 8)
    plan = Plan(rows, x.shape[-1], rows_per_task, ACTIVATIONS.index(activation))
    return -(-rows // rows_per_task), plan


@jax.jit
def moments(x: Array) -> Array:
    tasks, plan = _plan(x)
    return launch(Kind.MOMENTS, tasks, plan, [x], [(tasks, 2, plan.channels)], summed=True)[0]


@functools.partial(jax.jit, static_argnames="activation")
def normalise(x: Array, mean: Array, gain: Array, bias: Array, activation: str) -> Array:
    terms = jnp.stack([mean, gain, bias])
    return launch(Kind.NORMALISE, *_plan(x, activation), [x, terms], [x.shape])[0]


@functools.partial(jax.jit, static_argnames="activation")
def gradient_sums(
    x: Array, dy: Array, mean: Array, gain: Array, bias: Array, activation: str
) -> tuple[Array, Array]:
    tasks, plan = _plan(x, activation)
    operands, shapes = [x, dy, jnp.stack([mean, gain, bias])], [x.shape, (tasks, 2, plan.channels)]
    du, sums = launch(Kind.GRADIENT_SUMS, tasks, plan, operands, shapes, summed=True, overwrites=1)
    return du, sums


@jax.jit
def input_gradient(
    x: Array, du: Array, mean: Array, gain: Array, shift: Array, tilt: Array
) -> Array:
    terms = jnp.stack([mean, gain, shift, tilt])
    return launch(Kind.INPUT_GRADIENT, *_plan(x), [x, du, terms], [x.shape], overwrites=1)[0]
