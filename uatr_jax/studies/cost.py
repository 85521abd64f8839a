"""What a network costs for one example: multiply-adds and latency."""

import math
import statistics
import timeit
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.extend.core import Jaxpr, jaxprs_in_params

from uatr_jax import backend, models, runtime

TIMINGS = 15


def forward(network: models.Network) -> tuple[Any, Any]:
    """A jitted function of weights and a batch, and the weights."""
    network.eval()
    graph, state = nnx.split(network)
    arrays, structure = jax.tree.flatten(state)

    def logits(arrays: Any, x: jax.Array) -> jax.Array:
        return nnx.merge(graph, jax.tree.unflatten(structure, arrays))(x).logits

    return jax.jit(logits, compiler_options=runtime.compiler_options()), arrays


def _products(jaxpr: Jaxpr) -> int:
    total = 0
    for step in jaxpr.eqns:
        shapes: Any = [getattr(one.aval, "shape", ()) for one in (*step.invars, *step.outvars)]
        if step.primitive.name == "dot_general":
            (summed, _), _ = step.params["dimension_numbers"]
            total += math.prod(shapes[2]) * math.prod(shapes[0][axis] for axis in summed)
        elif step.primitive.name == "conv_general_dilated":
            outputs = shapes[1][step.params["dimension_numbers"].rhs_spec[0]]
            total += math.prod(shapes[2]) * math.prod(shapes[1]) // outputs
        else:
            total += step.params.get("length", 1) * sum(
                map(_products, jaxprs_in_params(step.params))
            )
    return total


def multiply_adds(network: models.Network, shape: tuple[int, ...]) -> int:
    """Those of convolutions and matrix products, attention's among them."""
    function, arrays = forward(network)
    with backend.portable():
        return _products(function.trace(arrays, np.zeros((1, *shape), np.float32)).jaxpr.jaxpr)


def latency_ms(network: models.Network, shape: tuple[int, ...]) -> float:
    function, arrays = forward(network)
    x = jax.device_put(np.zeros((1, *shape), runtime.choose_precision("auto")))
    seconds = timeit.repeat(
        lambda: function(arrays, x).block_until_ready(), number=1, repeat=TIMINGS
    )
    return 1000 * statistics.median(seconds[1:])
