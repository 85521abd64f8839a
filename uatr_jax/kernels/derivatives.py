"""Hand-written backward passes that keep forward mode and higher derivatives right.

`jax.custom_vjp` has no forward mode, and takes a second derivative through the backward pass,
which is wrong wherever that pass uses a saved value. Here a function's derivative is one linear
primitive instead. Transposed, it runs the backward pass; for anything else it is the derivative
of a reference in plain JAX. The reference is differentiated only when that is asked for.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import zero_from_primal
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Function = Callable[..., Any]


def shaped_like(expected: Any, actual: Any, what: str) -> Any:
    """`actual` in the types of `expected`. A kernel would read or write past any other shape."""
    wanted, given = (jax.tree.map(lambda leaf: leaf.shape, tree) for tree in (expected, actual))
    if wanted != given:
        raise ValueError(f"Expected a {what} of shape {wanted}, but got {given}.")
    return jax.tree.map(
        lambda like, leaf: leaf if leaf.dtype == like.dtype else leaf.astype(like.dtype),
        expected,
        actual,
    )


def borrowed(reference: Function, compute: Function) -> Function:
    """`compute`, unless a derivative is taken."""
    function = jax.custom_jvp(lambda *operands: compute(*operands))
    function.defjvp(lambda operands, tangents: jax.jvp(reference, operands, tangents))
    return function


def with_backward(
    reference: Function, compute: Function, forward: Function | None, backward: Function
) -> Function:
    """`compute`, whose gradient is `backward(operands, notes, cotangent)`. See `op.Op`."""

    @jax.custom_jvp
    def noting(*operands: Any) -> tuple[Any, Any]:
        return forward(*operands) if forward else (compute(*operands), ())

    @noting.defjvp
    def noting_jvp(operands: Any, tangents: Any) -> tuple[Any, Any]:
        result, notes = noting(*operands)
        tangent = _tangent(reference, backward, result, (operands, notes), tangents)
        # Only `backward` reads the notes, and its own derivative is the reference's.
        return (result, notes), (tangent, jax.tree.map(zero_from_primal, notes))

    def jvp(operands: Any, tangents: Any) -> tuple[Any, Any]:
        (result, _), (tangent, _) = noting_jvp(operands, tangents)
        return result, tangent

    function = jax.custom_jvp(lambda *operands: compute(*operands))
    function.defjvp(jvp)
    return function


def _differentiable(reference: Function, backward: Function) -> Function:
    @jax.custom_jvp
    def gradients(operands: Any, notes: Any, cotangent: Any) -> Any:
        return shaped_like(operands, tuple(backward(operands, notes, cotangent)), "gradient")

    def plain_gradients(operands: Any, cotangent: Any) -> Any:
        return jax.vjp(reference, *operands)[1](cotangent)

    @gradients.defjvp
    def gradients_jvp(given: Any, tangents: Any) -> tuple[Any, Any]:
        (operands, _, cotangent), (of_operands, _, of_cotangent) = given, tangents
        _, tangent = jax.jvp(plain_gradients, (operands, cotangent), (of_operands, of_cotangent))
        return gradients(*given), tangent

    return gradients


@dataclasses.dataclass(frozen=True)
class _Derivative:
    """A linear map and its transpose. Each takes a list of saved values, and one to map."""

    push: Callable[[list[Array], list[Array]], list[Array]]
    pull: Callable[[list[Array], list[Array]], list[Array]]
    results: int
    saved: int

    def split(self, inputs: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        """The primitive's inputs: results, which give it its type; saved values; tangents."""
        end = self.results + self.saved
        return list(inputs[: self.results]), list(inputs[self.results : end]), list(inputs[end:])


def _tangent(
    reference: Function, backward: Function, result: Any, saved: Any, tangents: Any
) -> Any:
    results, result_tree = jax.tree.flatten(result)
    saved_leaves, saved_tree = jax.tree.flatten(saved)
    tangent_leaves, tangent_tree = jax.tree.flatten(tangents)
    like = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), result)

    def push(saved: list[Array], tangents: list[Array]) -> list[Array]:
        operands, _ = jax.tree.unflatten(saved_tree, saved)
        _, tangent = jax.jvp(reference, operands, jax.tree.unflatten(tangent_tree, tangents))
        return jax.tree.leaves(tangent)

    def pull(saved: list[Array], cotangents: list[Array]) -> list[Array]:
        operands, notes = jax.tree.unflatten(saved_tree, saved)
        cotangent = shaped_like(like, jax.tree.unflatten(result_tree, cotangents), "cotangent")
        return jax.tree.leaves(_differentiable(reference, backward)(operands, notes, cotangent))

    derivative = _Derivative(push, pull, len(results), len(saved_leaves))
    pushed = _linear.bind(*results, *saved_leaves, *tangent_leaves, derivative=derivative)
    return jax.tree.unflatten(result_tree, pushed)


def _evaluate(*inputs: Array, derivative: _Derivative) -> list[Array]:
    _, saved, tangents = derivative.split(inputs)
    return derivative.push(saved, tangents)


def _types(*inputs: Any, derivative: _Derivative) -> list[Any]:
    return [result.to_tangent_aval() for result in derivative.split(inputs)[0]]


def _differentiate(inputs: Any, tangents: Any, *, derivative: _Derivative) -> Any:
    return jax.jvp(
        lambda *inputs: _evaluate(*inputs, derivative=derivative),
        tuple(inputs),
        tuple(map(ad.instantiate_zeros, tangents)),
    )


def _transpose(cotangents: Any, *inputs: Any, derivative: _Derivative) -> list[Array | None]:
    results, saved, tangents = derivative.split(inputs)
    gradients = derivative.pull(saved, list(map(ad.instantiate_zeros, cotangents)))
    return [None] * len(results + saved) + [
        gradient if ad.is_undefined_primal(tangent) else None
        for gradient, tangent in zip(gradients, tangents, strict=True)
    ]


def _batch(inputs: Any, dims: Any, *, derivative: _Derivative) -> Any:
    results, saved, tangents = derivative.split(inputs)
    result_dims, saved_dims, tangent_dims = derivative.split(dims)
    size = next(x.shape[dim] for x, dim in zip(inputs, dims, strict=True) if dim is not None)

    def mapped(function: Function, *in_axes: Any) -> Function:
        return jax.vmap(function, in_axes, axis_size=size)

    def pull(saved: list[Array], cotangents: list[Array]) -> list[Array]:
        gradients = mapped(derivative.pull, saved_dims, 0)(saved, cotangents)
        return [
            gradient.sum(0) if dim is None else jnp.moveaxis(gradient, 0, dim)
            for gradient, dim in zip(gradients, tangent_dims, strict=True)
        ]

    push = mapped(derivative.push, saved_dims, tangent_dims)
    batched = dataclasses.replace(derivative, push=push, pull=pull)
    results = mapped(list, result_dims)(results)
    return _linear.bind(*results, *saved, *tangents, derivative=batched), [0] * len(results)


_linear = Primitive("uatr_jax_derivative")
_linear.multiple_results = True
_linear.def_impl(_evaluate)
_linear.def_abstract_eval(_types)
mlir.register_lowering(_linear, mlir.lower_fun(_evaluate))
ad.primitive_jvps[_linear] = _differentiate
ad.primitive_transposes[_linear] = _transpose
batching.primitive_batchers[_linear] = _batch
