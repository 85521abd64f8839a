"""Hand-written backward passes that keep forward mode and higher derivatives right.

`jax.custom_vjp` has no forward mode, and takes a second derivative through the backward pass,
which is wrong wherever that pass uses a saved value. Here a function's derivative is one linear
primitive instead. Transposed, it runs the backward pass; for anything else it is the derivative
of a reference in plain JAX. The reference is differentiated only when that is asked for.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.custom_derivatives import zero_from_primal

from uatr_jax.ops import primitives
from uatr_jax.ops.primitives import Arrays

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


def _with_jvp(function: Function, rule: Function) -> Function:
    """`function`, differentiated by `rule(operands, tangents)`."""

    def call(*operands: Any) -> Any:
        leaves, tree = jax.tree.flatten(operands)

        def jvp(leaves: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
            result, tangent = rule(*(jax.tree.unflatten(tree, own) for own in (leaves, tangents)))
            return jax.tree.leaves(result), jax.tree.leaves(tangent)

        body, like = jax.make_jaxpr(function, return_shape=True)(*operands)
        results = primitives.call.bind(*leaves, body=body, jvp=jvp)
        return jax.tree.unflatten(jax.tree.structure(like), results)

    return call


def borrowed(reference: Function, compute: Function) -> Function:
    """`compute`, unless a derivative is taken."""
    return _with_jvp(compute, lambda operands, tangents: jax.jvp(reference, operands, tangents))


def with_backward(
    reference: Function, compute: Function, forward: Function | None, backward: Function
) -> Function:
    """`compute`, whose gradient is `backward(operands, notes, cotangent)`. See `op.Op`."""
    gradients = _differentiable(reference, backward)

    def noting_jvp(operands: Any, tangents: Any) -> tuple[Any, Any]:
        if forward:
            result, notes = _with_jvp(forward, noting_jvp)(*operands)
        else:
            result, notes = fast(*operands), ()
        tangent = _tangent(reference, gradients, result, (operands, notes), tangents)
        # Only `backward` reads the notes, and its own derivative is the reference's.
        return (result, notes), (tangent, jax.tree.map(zero_from_primal, notes))

    def jvp(operands: Any, tangents: Any) -> tuple[Any, Any]:
        (result, _), (tangent, _) = noting_jvp(operands, tangents)
        return result, tangent

    fast = _with_jvp(compute, jvp)
    return fast


def _differentiable(reference: Function, backward: Function) -> Function:
    def checked(operands: Any, notes: Any, cotangent: Any) -> Any:
        return shaped_like(operands, tuple(backward(operands, notes, cotangent)), "gradient")

    def plain(operands: Any, cotangent: Any) -> Any:
        return jax.vjp(reference, *operands)[1](cotangent)

    def jvp(given: Any, tangents: Any) -> tuple[Any, Any]:
        (operands, _, cotangent), (of_operands, _, of_cotangent) = given, tangents
        _, tangent = jax.jvp(plain, (operands, cotangent), (of_operands, of_cotangent))
        return gradients(*given), tangent

    gradients = _with_jvp(checked, jvp)
    return gradients


def _tangent(
    reference: Function, gradients: Function, result: Any, saved: Any, tangents: Any
) -> Any:
    results, result_tree = jax.tree.flatten(result)
    saved_leaves, saved_tree = jax.tree.flatten(saved)
    tangent_leaves, tangent_tree = jax.tree.flatten(tangents)
    like = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), result)

    def push(saved: Arrays, tangents: Arrays) -> Arrays:
        operands, _ = jax.tree.unflatten(saved_tree, saved)
        _, tangent = jax.jvp(reference, operands, jax.tree.unflatten(tangent_tree, tangents))
        return jax.tree.leaves(tangent)

    def pull(saved: Arrays, cotangents: Arrays) -> Arrays:
        operands, notes = jax.tree.unflatten(saved_tree, saved)
        cotangent = shaped_like(like, jax.tree.unflatten(result_tree, cotangents), "cotangent")
        return jax.tree.leaves(gradients(operands, notes, cotangent))

    mapping = primitives.LinearMap(push, pull, len(results), len(saved_leaves))
    pushed = primitives.linear.bind(*results, *saved_leaves, *tangent_leaves, mapping=mapping)
    return jax.tree.unflatten(result_tree, pushed)
