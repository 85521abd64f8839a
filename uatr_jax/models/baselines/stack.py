"""The shape that most baselines share."""

from collections.abc import Sequence

from flax import nnx
from jaxtyping import Array, Float

from uatr_jax.models.layers import Dense, dropout
from uatr_jax.models.network import Network
from uatr_jax.types import Keys, Outputs

Map = Float[Array, "b h w c"]


class Stack(Network):
    """Layers one after another, a mean over positions, dropout and a linear head."""

    def __init__(
        self, layers: Sequence[nnx.Module], width: int, classes: int, rate: float, rngs: nnx.Rngs
    ) -> None:
        self.layers = nnx.List(layers)
        self.head = Dense(width, classes, rngs=rngs)
        self.rate = rate

    def pool(self, x: Map) -> Float[Array, "b width"]:
        return x.mean((1, 2), self.head.kernel.dtype)

    def __call__(self, x: Map, keys: Keys = None) -> Outputs:
        for layer in self.layers:
            x = layer(x)
        embedding = self.pool(x)
        return Outputs(self.head(dropout(embedding, self.rate, keys, salt=0)), embedding)
