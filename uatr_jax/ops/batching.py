"""Work on a batch that is faster an example at a time."""

from collections.abc import Callable

import jax
from jax import Array

from uatr_jax.ops import platform


def within_cache(function: Callable[[Array], Array], batch: Array) -> Array:
    """`function(batch)`, for layers with small weights and activations of megabytes an example.

    A CPU takes the examples in turns, so that those activations stay in its cache, and computes
    them again for a gradient. Outside a trace it does not, as each call would compile the loop.
    """
    if platform.name() != "cpu" or not isinstance(batch, jax.core.Tracer):
        return function(batch)
    return jax.lax.map(jax.checkpoint(lambda example: function(example[None])[0]), batch)
