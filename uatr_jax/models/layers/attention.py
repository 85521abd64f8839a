"""Scaled dot-product attention."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Heads = Float[Array, "b heads tokens d"]


@jax.checkpoint  # The weights are the largest arrays of a network, and quick to compute again.
def _attend(query: Array, key: Array, value: Array) -> Array:
    logits = query @ (key * query.shape[-1] ** -0.5).mT
    weights = jax.nn.softmax(logits.astype(jnp.promote_types(logits.dtype, jnp.float32)))
    return weights.astype(value.dtype) @ value


def attend(query: Heads, key: Heads, value: Heads) -> Heads:
    if jax.default_backend() != "cpu":
        return _attend(query, key, value)
    # One head of one example at a time stays in the cache.
    heads = tuple(jax.lax.collapse(part, 0, 2) for part in (query, key, value))
    return jax.lax.map(lambda head: _attend(*head), heads).reshape(query.shape)
