"""What a network costs for one example: multiply-adds and latency."""

import statistics
import timeit
from typing import Any

import jax
import numpy as np
from flax import nnx

from uatr_jax import models, ops
from uatr_jax.models.classifier import compute_in
from uatr_jax.ops import compiler, precision

TIMINGS = 15


def forward(network: models.Network, wanted: str = "auto") -> tuple[Any, Any]:
    """A jitted function of weights and a batch, in the precision `wanted`, and the weights.

    The batch should be of that precision's type of activations.
    """
    chosen = precision.choose(wanted)
    compute_in(network := nnx.clone(network), chosen)
    network.eval()
    graph, state = nnx.split(network)
    arrays, structure = jax.tree.flatten(state)

    def logits(arrays: Any, x: jax.Array) -> jax.Array:
        with precision.products_in(chosen):
            return nnx.merge(graph, jax.tree.unflatten(structure, arrays))(x).logits

    return jax.jit(logits, compiler_options=compiler.options()), arrays


def multiply_adds(network: models.Network, shape: tuple[int, ...]) -> int:
    """Those of convolutions and matrix products, attention's among them."""
    function, arrays = forward(network)
    with ops.portable():
        traced = function.trace(arrays, np.zeros((1, *shape), np.float32))
    return precision.multiply_adds(traced.jaxpr.jaxpr).total()


def latency_ms(network: models.Network, shape: tuple[int, ...]) -> float:
    function, arrays = forward(network)
    x = jax.device_put(np.zeros((1, *shape), precision.choose("auto")))
    seconds = timeit.repeat(
        lambda: function(arrays, x).block_until_ready(), number=1, repeat=TIMINGS
    )
    return 1000 * statistics.median(seconds[1:])
