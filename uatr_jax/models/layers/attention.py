"""Scaled dot-product attention."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from uatr_jax import backend
from uatr_jax.models.layers.conv import Dense
from uatr_jax.models.layers.norm import LayerNorm

Heads = Float[Array, "b heads tokens d"]


# Heads with fewer weights than this are not worth a turn of a loop, or computing twice.
FEW_WEIGHTS = 10_000


def _attend(query: Array, key: Array, value: Array) -> Array:
    logits = query @ (key * query.shape[-1] ** -0.5).mT
    weights = jax.nn.softmax(logits.astype(jnp.promote_types(logits.dtype, jnp.float32)))
    return weights.astype(value.dtype) @ value


def attend(query: Heads, key: Heads, value: Heads) -> Heads:
    if query.shape[2] * key.shape[2] < FEW_WEIGHTS:
        return _attend(query, key, value)
    # The weights are the largest arrays of a network, and quick to compute again.
    forgetful = jax.checkpoint(_attend)
    if backend.name() != "cpu":
        return forgetful(query, key, value)
    # One head of one example at a time stays in the cache.
    heads = tuple(jax.lax.collapse(part, 0, 2) for part in (query, key, value))
    return jax.lax.map(lambda head: forgetful(*head), heads).reshape(query.shape)


class TransformerLayer(nnx.Module):
    """Self-attention, then a two-layer perceptron, each normalised first and added back."""

    def __init__(
        self,
        width: int,
        heads: int,
        hidden: int,
        activation: Callable[[Array], Array],
        *,
        rngs: nnx.Rngs,
    ) -> None:
        self.attention_norm, self.mlp_norm = LayerNorm(width), LayerNorm(width)
        self.qkv, self.project = Dense(width, 3 * width, rngs=rngs), Dense(width, width, rngs=rngs)
        self.widen, self.narrow = Dense(width, hidden, rngs=rngs), Dense(hidden, width, rngs=rngs)
        self.heads, self.activation = heads, activation

    def __call__(self, x: Float[Array, "b tokens width"]) -> Float[Array, "b tokens width"]:
        qkv = self.qkv(self.attention_norm(x)).reshape(*x.shape[:2], 3, self.heads, -1)
        attended = attend(*jnp.unstack(qkv.transpose(2, 0, 3, 1, 4)))
        x = x + self.project(attended.swapaxes(1, 2).reshape(x.shape))
        return x + self.narrow(self.activation(self.widen(self.mlp_norm(x))))
