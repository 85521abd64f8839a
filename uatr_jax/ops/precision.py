"""The number type that a network computes in."""

import collections
import contextlib
import math
from typing import Any

import jax
from jax.extend.core import Jaxpr, jaxprs_in_params

from uatr_jax.ops import cpu, platform


def native(device: Any) -> str:
    """What a device's matrix units take. A T4's or V100's have no bfloat16, and a P100 has none."""
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    generation = int(major) if major.isdigit() else 0
    if device.platform == "tpu" or generation >= 8:
        return "bfloat16"
    return "float16" if generation == 7 else "float32"


def fastest() -> str:
    """Names the fastest number type on this device.

    Returns:
        A value for `train.precision`. Unlike `auto`, it is bfloat16 on a CPU that has that type.

    Example:
        >>> from uatr_jax.ops import precision
        >>> precision.fastest() in ("float32", "bfloat16", "float16")
        True
    """
    return "bfloat16" if cpu.signature() == cpu.WITH_BFLOAT16 else choose("auto")


def of_activations(precision: str) -> str:
    """The type of the arrays between layers. The CPU's kernels round only a product's factors."""
    in_kernels = precision == "bfloat16" and platform.name() == "cpu" and cpu.signature()
    return "float32" if in_kernels else precision


def choose(wanted: str) -> str:
    return native(jax.local_devices()[0]) if wanted == "auto" else wanted


def for_prediction(wanted: str, trained_in: str) -> str:
    """Weights that were trained in a wider type may overflow float16."""
    chosen = choose(wanted)
    return "float32" if chosen == "float16" and trained_in != chosen else chosen


def full_float32() -> contextlib.AbstractContextManager[object]:
    """Products of float32 arrays keep all their bits. Those of 16-bit arrays are not affected.

    By default a TPU rounds them to bfloat16, and a GPU from Ampere on to TF32. A CPU rounds
    them only if it is asked to.
    """
    if platform.name() in ("cpu", "portable") and not cpu.is_asked_to_round():
        return contextlib.nullcontext()
    return jax.default_matmul_precision("highest")


def products_in(precision: str) -> contextlib.AbstractContextManager[object]:
    """For calling a network that computes in `precision`."""
    if of_activations(precision) == precision:
        return full_float32()
    return jax.default_matmul_precision(precision)


def multiply_adds(jaxpr: Jaxpr) -> collections.Counter[str]:
    """Those of convolutions and matrix products, by the type of their operands."""
    totals = collections.Counter[str]()
    for step in jaxpr.eqns:
        if step.primitive.name in ("dot_general", "conv_general_dilated"):
            operands: Any = [operand.aval for operand in step.invars]
            kind = jax.numpy.result_type(*(operand.dtype for operand in operands)).name
            totals[kind] += step.outvars[0].aval.size * _terms(step)  # type: ignore[attr-defined]
        for inner in jaxprs_in_params(step.params):
            for kind, number in multiply_adds(inner).items():
                totals[kind] += step.params.get("length", 1) * number
    return totals


def _terms(product: Any) -> int:
    """How many terms are summed for each number of a product's result."""
    left, right = (operand.aval.shape for operand in product.invars)
    axes = product.params["dimension_numbers"]
    if product.primitive.name == "dot_general":
        (summed, _), _ = axes
        return math.prod(left[axis] for axis in summed)
    return math.prod(right) // right[axes.rhs_spec[0]]
