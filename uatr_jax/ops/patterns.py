"""Recognises the equations that Flax's layers trace to.

Each function gives what it finds in an equation, or None. `x` is the result that it must act on.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, jaxprs_in_params, primitives

from uatr_jax.ops import marks, reference
from uatr_jax.ops.batch_norm import ACTIVATIONS
from uatr_jax.ops.geometry import Geometry


def is_plain(equation: JaxprEqn) -> bool:
    """Whether its arrays are all of one real floating type, and hold something."""
    arrays: list[Any] = [own.aval for own in (*equation.invars, *equation.outvars)]
    kind = arrays[0].dtype
    return jnp.issubdtype(kind, jnp.floating) and all(
        array.dtype == kind and all(isinstance(side, int) and side for side in array.shape)
        for array in arrays
    )


def _pair(values: Any, first: Any = 1) -> Any:
    """A sequence is taken as a map of one row."""
    return (first, *values)[-2:]


def _geometry(size: Any, strides: Any, padding: Any, dilations: Any, groups: int = 1) -> Geometry:
    padding = [(int(before), int(after)) for before, after in padding]
    return Geometry(_pair(size), _pair(strides), _pair(padding, (0, 0)), _pair(dilations), groups)


def input_dilation(convolution: JaxprEqn) -> tuple[int, int]:
    return _pair(convolution.params["lhs_dilation"])


def convolution(equation: JaxprEqn) -> Geometry | None:
    """Of a sequence or a map, channels last. Its input may still be dilated."""
    params, shape = equation.params, equation.invars[1].aval.shape  # type: ignore[attr-defined]
    layouts = {3: ("NWC", "WIO", "NWC"), 4: ("NHWC", "HWIO", "NHWC")}
    if (
        len(shape) not in layouts
        or params["dimension_numbers"]
        != lax.conv_dimension_numbers(shape, shape, layouts[len(shape)])
        or params["batch_group_count"] != 1
        or not is_plain(equation)
    ):
        return None
    return _geometry(
        shape[:-2],
        params["window_strides"],
        params["padding"],
        params["rhs_dilation"],
        params["feature_group_count"],
    )


def summed_axes(equation: JaxprEqn) -> int | None:
    """How many of a product's last axes meet the first of its weights, as in `nnx.Linear`."""
    (left, right), (batched, _) = equation.params["dimension_numbers"]
    x, kernel = (operand.aval for operand in equation.invars)
    count, rank, kernel_rank = len(left), x.ndim, kernel.ndim  # type: ignore[attr-defined]
    linear = (
        not batched
        and 0 < count < min(rank, kernel_rank)
        and tuple(left) == tuple(range(rank - count, rank))
        and tuple(right) == tuple(range(count))
    )
    return count if linear and is_plain(equation) else None


def window(equation: JaxprEqn) -> Geometry | None:
    """Of a pool over a sequence or a map, channels last."""
    params = equation.params
    size, strides, padding = (
        params[key] for key in ("window_dimensions", "window_strides", "padding")
    )
    if (
        len(size) not in (3, 4)
        or any((size[axis], strides[axis], *padding[axis]) != (1, 1, 0, 0) for axis in (0, -1))
        or {*params["base_dilation"], *params["window_dilation"]} != {1}
        or min(map(min, padding)) < 0
        or not is_plain(equation)
    ):
        return None
    return _geometry(size[1:-1], strides[1:-1], padding[1:-1], [1, 1])


def max_pool(equation: JaxprEqn, x: Any) -> Geometry | None:
    return window(equation) if equation.primitive is primitives.reduce_window_max_p else None


def _added(equation: JaxprEqn, x: Any, shape: tuple[int, ...]) -> Any:
    if equation.primitive is not primitives.add_p:
        return None
    [other] = (operand for operand in equation.invars if operand is not x)
    return other if other.aval.shape == shape else None  # type: ignore[attr-defined]


def bias(equation: JaxprEqn, x: Any) -> Any:
    """What is added to each channel."""
    return _added(equation, x, (1,) * (x.aval.ndim - 1) + x.aval.shape[-1:])


def shortcut(equation: JaxprEqn, x: Any) -> Any:
    return _added(equation, x, x.aval.shape)


def _callee(equation: JaxprEqn) -> tuple[str, ...]:
    """The kind of a call, and the name, file and line of its function."""
    inner = jaxprs_in_params(equation.params)
    return equation.primitive.name, *(program.debug_info.func_src_info for program in inner)


@functools.cache
def _activations() -> dict[tuple[str, ...], str]:
    traces = {
        name: jax.make_jaxpr(reference.activation(name))(np.float32(0)) for name in ACTIVATIONS
    }
    calls = {_callee(own.eqns[0]): name for name, own in traces.items() if len(own.eqns) == 1}
    return {callee: name for callee, name in calls.items() if len(callee) == 2}


def activation(equation: JaxprEqn, x: Any) -> str | None:
    """The name of one that the kernels have."""
    return _activations().get(_callee(equation)) if len(equation.invars) == 1 else None


def statistics(equation: JaxprEqn, x: Any) -> JaxprEqn | None:
    return equation if equation.primitive is marks.statistics else None


def norm_at_rest(equation: JaxprEqn, x: Any) -> JaxprEqn | None:
    at_rest = equation.primitive is marks.normalise and not equation.params["by_batch"]
    return equation if at_rest and equation.invars[0] is x else None
