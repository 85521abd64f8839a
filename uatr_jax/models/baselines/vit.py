"""The vision transformer (Dosovitskiy et al. 2021)."""

import math
from typing import ClassVar, Literal

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float
from pydantic import PositiveInt

from uatr_jax.models.baselines.stack import Map
from uatr_jax.models.layers import Dense, LayerNorm, TransformerLayer, gelu, patches
from uatr_jax.models.layers.initialisers import uniform
from uatr_jax.models.network import Network
from uatr_jax.types import Keys, Outputs

WIDTHS = {"tiny": 192, "small": 384, "base": 768}
HEAD_WIDTH = 64


class ViT(Network):
    """ViT-B/16 by default. It learns a position for each patch of `input_shape`."""

    epsilon: ClassVar[float] = 1e-5

    def __init__(
        self,
        input_shape: tuple[int, ...],
        num_classes: int,
        *,
        size: Literal["tiny", "small", "base"] = "base",
        patch: PositiveInt = 16,
        depth: PositiveInt = 12,
        rngs: nnx.Rngs,
    ) -> None:
        width, self.patch = WIDTHS[size], patch
        self.grid = tuple(-(-side // patch) for side in input_shape[:2])
        self.map_shape = (*self.grid, width)
        self.embed = Dense(patch * patch * input_shape[-1], width, rngs=rngs)
        self.class_token = nnx.Param(uniform(0.035)(rngs.params(), (1, width)))
        self.positions = nnx.Param(uniform(0.035)(rngs.params(), (1 + math.prod(self.grid), width)))
        self.layers = nnx.List(
            [
                TransformerLayer(
                    width, width // HEAD_WIDTH, 4 * width, gelu, epsilon=self.epsilon, rngs=rngs
                )
                for _ in range(depth)
            ]
        )
        self.norm = LayerNorm(width, epsilon=self.epsilon, dtype=jnp.float32, rngs=rngs)
        self.head: nnx.Module = Dense(width, num_classes, rngs=rngs)

    def pool(self, x: Float[Array, "b tokens width"]) -> Float[Array, "b width"]:
        return self.norm(x[:, 0])

    def _tokens(self, x: Map) -> Float[Array, "b tokens width"]:
        x = self.embed(patches(x, self.patch))
        x = x.reshape(len(x), -1, x.shape[-1])
        first = jnp.broadcast_to(self.class_token[...].astype(x.dtype), x[:, :1].shape)
        x = jnp.concatenate([first, x], axis=1) + self.positions[...].astype(x.dtype)
        for layer in self.layers:
            x = layer(x)
        return x

    def feature_map(self, x: Map) -> Map:
        """A token for each patch."""
        return self.norm(self._tokens(x)[:, 1:]).reshape(len(x), *self.map_shape)

    def __call__(self, x: Map, keys: Keys = None) -> Outputs:
        embedding = self.pool(self._tokens(x))
        return Outputs(self.head(embedding), embedding)
