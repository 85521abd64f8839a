"""The transformer's layer."""

from collections.abc import Callable

from flax import nnx
from jaxtyping import Array, Float

from uatr_jax.models.layers.standard import Dense, LayerNorm
from uatr_jax.ops.attention import attend_to_self


class TransformerLayer(nnx.Module):
    """Self-attention, then a two-layer perceptron, each normalised first and added back."""

    def __init__(
        self,
        width: int,
        heads: int,
        hidden: int,
        activation: Callable[[Array], Array],
        *,
        epsilon: float = 1e-5,
        rngs: nnx.Rngs,
    ) -> None:
        self.attention_norm = LayerNorm(width, epsilon=epsilon, rngs=rngs)
        self.qkv = Dense(width, 3 * width, rngs=rngs)
        self.project = Dense(width, width, rngs=rngs)
        self.mlp_norm = LayerNorm(width, epsilon=epsilon, rngs=rngs)
        self.widen = Dense(width, hidden, rngs=rngs)
        self.narrow = Dense(hidden, width, rngs=rngs)
        self.heads, self.activation = heads, activation

    def mix(self, x: Float[Array, "b tokens width"]) -> Array:
        return self.project(attend_to_self(self.heads, self.qkv(x)))

    def __call__(self, x: Float[Array, "b *tokens width"]) -> Float[Array, "b *tokens width"]:
        x = x + self.mix(self.attention_norm(x))
        return x + self.narrow(self.activation(self.widen(self.mlp_norm(x))))
