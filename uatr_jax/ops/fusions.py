"""The chains of equations that one operation can replace, by the equation that starts them."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array, lax
from jax.extend.core import JaxprEqn, Primitive, primitives

from uatr_jax.ops import conv, cpu, marks, norm, patterns, platform, pool, reference, transposed
from uatr_jax.ops.geometry import Geometry
from uatr_jax.ops.reference import Norm
from uatr_jax.ops.rewrite import Chain, Replacement, Rule

_DEFAULT, _HIGHEST = (lax.Precision.DEFAULT,) * 2, (lax.Precision.HIGHEST,) * 2


def _as_map(x: Array) -> Array:
    return x[:, None] if x.ndim == 3 else x


def _as_kernel(kernel: Array) -> Array:
    return kernel[None] if kernel.ndim == 3 else kernel


def _replace(chain: Chain, compute: Callable[..., Any], *operands: Any) -> Replacement | None:
    """Keeps the precision of the chain's product, and the shape of its result."""
    precision, shape = chain.head.params.get("precision"), chain.result.aval.shape
    rounds = precision is not None and platform.name() in ("gpu", "tpu")
    if rounds and precision != _HIGHEST:
        return None
    exact = rounds or (cpu.is_asked_to_round() and precision != _DEFAULT)

    def faithful(*given: Any) -> list[Array]:
        with jax.default_matmul_precision("highest") if exact else contextlib.nullcontext():
            y, *more = jax.tree.leaves(compute(*given))
        return [y.reshape(shape), *more]

    return Replacement(faithful, operands)


def _ending(chain: Chain, settings: Norm) -> tuple[Norm, Any]:
    """Takes the shortcut and the activation that follow a norm."""
    plus = chain.extend(patterns.shortcut)
    activation = chain.extend(patterns.activation) or "identity"
    return dataclasses.replace(settings, activation=activation), plus


def _with_statistics(
    marked: JaxprEqn, y: Array, moments: Sequence[Array], bias: Array | None = None
) -> list[Array]:
    mean, square = reference.shared(marked.params["axis_name"], lax.stop_gradient(moments))
    return [y, mean, square, mean if bias is None else mean + lax.stop_gradient(bias).ravel()]


def _before_batch_norm(
    geometry: Geometry, marked: JaxprEqn, x: Array, kernel: Array, bias: Array | None
) -> list[Array]:
    y, *moments = conv.convolve_with_moments(geometry, _as_map(x), _as_kernel(kernel))
    return _with_statistics(marked, y, moments, bias)


def _with_norm(
    geometry: Geometry,
    settings: Norm,
    x: Array,
    kernel: Array,
    bias: Array | None,
    terms: list[Array],
    plus: Array | None,
) -> Array:
    if bias is not None:
        terms = [terms[0] - bias.ravel(), *terms[1:]]
    plus = jax.tree.map(_as_map, plus)
    return conv.convolve_and_normalise(
        geometry, settings, _as_map(x), _as_kernel(kernel), terms, plus
    )


def _finished(y: Array, bias: Array | None, activation: str | None) -> Array:
    y = y if bias is None else y + bias.ravel()
    return reference.activation(activation)(y) if activation else y


def _transposed(chain: Chain, geometry: Geometry, spacing: tuple[int, int]) -> Replacement | None:
    if not transposed.is_faster(geometry):
        return None

    def convolve(x: Array, kernel: Array) -> Array:
        return transposed.convolve(geometry, spacing, _as_map(x), _as_kernel(kernel))

    return _replace(chain, convolve, *chain.head.invars)


def _convolution(chain: Chain) -> Replacement | None:
    if (geometry := patterns.convolution(chain.head)) is None:
        return None
    if (spacing := patterns.input_dilation(chain.head)) != (1, 1):
        return _transposed(chain, geometry, spacing)
    operands = *chain.head.invars, chain.extend(patterns.bias)
    if marked := chain.extend(patterns.statistics):
        return _replace(chain, functools.partial(_before_batch_norm, geometry, marked), *operands)
    if marked := chain.extend(patterns.norm_at_rest):
        settings, plus = _ending(chain, marked.params["settings"])
        compute = functools.partial(_with_norm, geometry, settings)
        return _replace(chain, compute, *operands, list(marked.invars[1:]), plus)
    activation = chain.extend(patterns.activation)
    # The bias and a ReLU commute with the pool, after which there is less to do.
    window = chain.extend(patterns.max_pool) if activation in (None, "relu") else None

    def convolve(x: Array, kernel: Array, bias: Array | None) -> Array:
        x, kernel = _as_map(x), _as_kernel(kernel)
        if window is not None:
            return _finished(conv.convolve_and_pool(geometry, window, x, kernel), bias, activation)
        if bias is not None and activation:
            return conv.convolve_and_activate(geometry, activation, x, kernel, bias.ravel())
        return _finished(conv.convolve(geometry, x, kernel), bias, activation)

    return _replace(chain, convolve, *operands)


def _product(chain: Chain) -> Replacement | None:
    if (count := patterns.summed_axes(chain.head)) is None:
        return None
    # With more axes of outputs, a bias for the last would not be one for each column.
    one_axis = chain.head.invars[1].aval.ndim == count + 1  # type: ignore[attr-defined]
    bias = chain.extend(patterns.bias) if one_axis else None
    # XLA cannot fuse a bias or a shortcut into a kernel, and would pass over memory for them.
    joins_all = bias is not None and platform.name() == "cpu" and bool(cpu.signature())
    plus = chain.extend(patterns.shortcut) if joins_all else None
    activation = None if bias is None else chain.extend(patterns.activation)

    def multiply(x: Array, kernel: Array, bias: Array | None, plus: Array | None) -> Array:
        width = math.prod(kernel.shape[:count])
        x, kernel = x.reshape(*x.shape[:-count], width), kernel.reshape(width, -1)
        if bias is not None and (activation or joins_all):
            return conv.matmul_and_activate(activation or "identity", x, kernel, bias.ravel(), plus)
        return _finished(conv.matmul(x, kernel), bias, None)

    return _replace(chain, multiply, *chain.head.invars, bias, plus)


def _pool(operation: Callable[[Geometry, Array], Array], chain: Chain) -> Replacement | None:
    if (window := patterns.window(chain.head)) is None:
        return None
    return _replace(chain, lambda x: operation(window, _as_map(x)), *chain.head.invars)


def _statistics(chain: Chain) -> Replacement | None:
    marked = chain.head
    return _replace(chain, lambda x: _with_statistics(marked, x, norm.moments(x)), *marked.invars)


def _normalise(chain: Chain) -> Replacement | None:
    (x, *terms), params = chain.head.invars, chain.head.params
    settings, plus = _ending(chain, params["settings"])
    operation = norm.normalise_batch if params["by_batch"] else norm.normalise

    def normalise(x: Array, terms: list[Array], plus: Array | None) -> Array:
        # In the shape that its neighbours use, or XLA would copy the gradient between them.
        return operation(settings, _as_map(x), terms, jax.tree.map(_as_map, plus))

    return _replace(chain, normalise, x, terms, plus)


RULES: dict[Primitive, Rule] = {
    primitives.conv_general_dilated_p: _convolution,
    primitives.dot_general_p: _product,
    primitives.reduce_window_max_p: functools.partial(_pool, pool.max_pool),
    primitives.reduce_window_sum_p: functools.partial(_pool, pool.sum_pool),
    marks.statistics: _statistics,
    marks.normalise: _normalise,
}
