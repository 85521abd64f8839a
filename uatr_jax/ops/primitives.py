"""The two JAX primitives that `derivatives` is made of. Both work on flat lists of arrays."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

Arrays = list[Array]


def _define(name: str, evaluate: Any, types: Any, differentiate: Any, batch: Any) -> Primitive:
    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_impl(evaluate)
    primitive.def_abstract_eval(types)
    mlir.register_lowering(primitive, mlir.lower_fun(evaluate))
    ad.primitive_jvps[primitive] = differentiate
    batching.primitive_batchers[primitive] = batch
    return primitive


def _filled(tangents: Sequence[Any]) -> Arrays:
    """With arrays in place of JAX's symbolic zeros."""
    return [ad.instantiate_zeros(tangent) for tangent in tangents]


def _run(*inputs: Array, body: ClosedJaxpr, jvp: Any) -> Arrays:
    return jaxpr_as_fun(body)(*inputs)


def _batch_call(inputs: Any, dims: Any, *, body: ClosedJaxpr, jvp: Any) -> Any:
    batched = jax.make_jaxpr(jax.vmap(jaxpr_as_fun(body), tuple(dims)))(*inputs)
    results = call.bind(*inputs, body=batched, jvp=jax.vmap(jvp, (list(dims), list(dims))))
    return results, [0] * len(results)


call = _define(
    "uatr_jax_call",
    _run,
    lambda *_, body, jvp: body.out_avals,
    lambda inputs, tangents, *, body, jvp: jvp(list(inputs), _filled(tangents)),
    _batch_call,
)
"""Runs `body`, and is differentiated by `jvp(inputs, tangents)`.

`jax.custom_jvp` is the same, but JAX 0.10 drops its rule when it takes the gradient of a `scan`.
"""


@dataclasses.dataclass(frozen=True)
class LinearMap:
    """A map and its transpose. Each takes the saved values, and then the values to map."""

    push: Callable[[Arrays, Arrays], Arrays]
    pull: Callable[[Arrays, Arrays], Arrays]
    results: int
    saved: int

    def split(self, inputs: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        end = self.results + self.saved
        return list(inputs[: self.results]), list(inputs[self.results : end]), list(inputs[end:])


def _push(*inputs: Array, mapping: LinearMap) -> Arrays:
    _, saved, tangents = mapping.split(inputs)
    return mapping.push(saved, tangents)


def _pull(cotangents: Any, *inputs: Any, mapping: LinearMap) -> list[Array | None]:
    results, saved, tangents = mapping.split(inputs)
    gradients = mapping.pull(saved, _filled(cotangents))
    return [None] * len(results + saved) + [
        gradient if ad.is_undefined_primal(tangent) else None
        for gradient, tangent in zip(gradients, tangents, strict=True)
    ]


def _differentiate_linear(inputs: Any, tangents: Any, *, mapping: LinearMap) -> Any:
    return jax.jvp(lambda *given: _push(*given, mapping=mapping), list(inputs), _filled(tangents))


def _batch_linear(inputs: Any, dims: Any, *, mapping: LinearMap) -> Any:
    results, saved, tangents = mapping.split(inputs)
    result_dims, saved_dims, tangent_dims = mapping.split(dims)
    size = next(x.shape[dim] for x, dim in zip(inputs, dims, strict=True) if dim is not None)

    def mapped(function: Callable[..., Arrays], *in_axes: Any) -> Callable[..., Arrays]:
        return jax.vmap(function, in_axes, axis_size=size)

    def pull(saved: Arrays, cotangents: Arrays) -> Arrays:
        gradients = mapped(mapping.pull, saved_dims, 0)(saved, cotangents)
        return [
            gradient.sum(0) if dim is None else jnp.moveaxis(gradient, 0, dim)
            for gradient, dim in zip(gradients, tangent_dims, strict=True)
        ]

    push = mapped(mapping.push, saved_dims, tangent_dims)
    batched = dataclasses.replace(mapping, push=push, pull=pull)
    results = mapped(list, result_dims)(results)
    return linear.bind(*results, *saved, *tangents, mapping=batched), [0] * len(results)


linear = _define(
    "uatr_jax_linear",
    _push,
    lambda *inputs, mapping: [like.to_tangent_aval() for like in mapping.split(inputs)[0]],
    _differentiate_linear,
    _batch_linear,
)
"""Applies `mapping`. Takes arrays of its results' types, then saved values, then tangents."""
ad.primitive_transposes[linear] = _pull
