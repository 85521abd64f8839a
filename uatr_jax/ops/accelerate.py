"""Puts a Flax module on the fast path, without changing its code, its state or its results."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from flax import errors, nnx

from uatr_jax.errors import UatrError
from uatr_jax.ops import flax_layers, fusions, rewrite

Module = TypeVar("Module", bound=nnx.Module)

_FASTER = {nnx.BatchNorm: flax_layers.BatchNorm, nnx.LayerNorm: flax_layers.LayerNorm}
# Outside a trace only these are rewritten, so that the user's own Python sees real arrays.
_LAYERS = (nnx.Conv, nnx.ConvTranspose, nnx.Linear, nnx.LinearGeneral, *_FASTER)


class _ChangesItselfError(Exception):
    """A module has gained or replaced an attribute, which a trace of a copy cannot pass on."""


# Code that needs its values, as a Python `if` does, or changes what it was not given.
_UNTRACEABLE = (
    jax.errors.JAXTypeError,
    jax.errors.JAXIndexError,
    errors.TraceContextError,
    _ChangesItselfError,
)


def _value(leaf: Any) -> Any:
    return leaf.get_raw_value() if isinstance(leaf, nnx.Variable) else leaf


def _leaves(state: nnx.State) -> list[Any]:
    return list(nnx.to_flat_state(state).leaves)


def _call_rewritten(
    call: Callable[..., Any], module: nnx.Module, arguments: Any, options: Any
) -> Any:
    """Traces a copy, and then sets the variables that the copy changed."""
    graph, state = nnx.split((module, arguments, options))
    leaves = _leaves(state)
    traced = any(isinstance(_value(leaf), jax.core.Tracer) for leaf in leaves)
    if not (traced or isinstance(module, _LAYERS)):
        return call(module, *arguments, **options)

    def on_a_copy() -> tuple[Any, dict[int, Any]]:
        copy = own_module, own_arguments, own_options = nnx.merge(graph, state, copy=True)
        result = call(own_module, *own_arguments, **own_options)
        graph_after, state_after = nnx.split(copy)
        if graph_after != graph:
            raise _ChangesItselfError
        values = enumerate(map(_value, _leaves(state_after)))
        changed = {place: new for place, new in values if new is not _value(leaves[place])}
        if not all(isinstance(leaves[place], nnx.Variable) for place in changed):
            raise _ChangesItselfError
        return result, changed

    try:
        run = rewrite.trace(on_a_copy, fusions.RULES)
    except _UNTRACEABLE:
        run = None
    if run is None:  # Each of its layers is still rewritten, when it is called.
        return call(module, *arguments, **options)
    result, changed = run()
    for place, value in changed.items():
        leaves[place].set_raw_value(value)
    return result


class _Accelerated:
    """Marks the classes that `_accelerated_class` makes."""


def _blank(kind: type, is_pytree: bool) -> Any:
    return object.__new__(_accelerated_class(kind, is_pytree))


@functools.cache
def _accelerated_class(kind: type, is_pytree: bool) -> type:
    """A subclass under the same name. A faster layer goes between `kind` and Flax's own."""
    faster = [own for flaxs, own in _FASTER.items() if issubclass(kind, flaxs)]
    bases = faster if kind in _FASTER else [kind, *faster]

    def call_as_written(self: Any, *arguments: Any, **options: Any) -> Any:
        return super(made, self).__call__(*arguments, **options)  # type: ignore[arg-type]

    @functools.wraps(kind.__call__)  # `nnx.Sequential` reads the signature.
    def call(self: Any, *arguments: Any, **options: Any) -> Any:
        if rewrite.is_tracing():
            return call_as_written(self, *arguments, **options)
        return _call_rewritten(call_as_written, self, arguments, options)

    members = {
        "__call__": call,
        "__reduce_ex__": lambda self, _: (_blank, (kind, is_pytree), self.__getstate__()),
        **{name: getattr(kind, name) for name in ("__module__", "__qualname__", "__doc__")},
    }
    made: type = type(kind)(kind.__name__, (*bases, _Accelerated), members, pytree=is_pytree)
    return made


def accelerate(module: Module) -> Module:
    """Makes an NNX module use the fastest operations that the platform has.

    It serves `nnx.Conv` on sequences and maps, `nnx.Linear`, `nnx.BatchNorm`, `nnx.LayerNorm`,
    `nnx.MultiHeadAttention`, `nnx.max_pool` and `nnx.avg_pool`, and joins a convolution to the
    norm, shortcut and activation after it. Everything else runs as it was written. Results and
    derivatives agree with Flax's to rounding, and the names of the weights do not change.

    `train_and_evaluate`, `load` and `build_network` do this themselves.

    Args:
        module: any NNX module. It is changed in place, with all the modules inside it.

    Returns:
        The same module.

    Example:
        >>> import numpy as np, uatr_jax
        >>> from flax import nnx
        >>> layer = nnx.Conv(8, 8, (3, 3), feature_group_count=8, rngs=nnx.Rngs(0))
        >>> uatr_jax.accelerate(layer)(np.ones((2, 16, 16, 8), np.float32)).shape
        (2, 16, 16, 8)
    """
    if not isinstance(module, nnx.Module):
        raise UatrError(f"accelerate takes a built flax.nnx.Module, not {module!r:.80}.")
    for _, layer in nnx.iter_modules(module):
        if getattr(layer, "attention_fn", None) is nnx.dot_product_attention:
            layer.attention_fn = flax_layers.dot_product_attention  # type: ignore[attr-defined]
        if callable(layer) and not isinstance(layer, _Accelerated):
            is_pytree = not jax.tree_util.all_leaves([layer])
            object.__setattr__(layer, "__class__", _accelerated_class(type(layer), is_pytree))
    return module
