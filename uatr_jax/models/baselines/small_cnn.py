"""A network that trains in seconds, for trying data and settings before a long run."""

import itertools

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float
from pydantic import PositiveInt

from uatr_jax.models.layers import ConvReLU, Dense
from uatr_jax.models.network import Network
from uatr_jax.types import Keys, Outputs


class SmallCNN(Network):
    """Strided 3x3 convolutions, then a mean over time that keeps the frequencies apart."""

    def __init__(
        self,
        input_shape: tuple[int, ...],
        num_classes: int,
        *,
        width: PositiveInt = 8,
        depth: PositiveInt = 3,
        rngs: nnx.Rngs,
    ) -> None:
        widths = [input_shape[-1], *(width << min(stage, 4) for stage in range(depth))]
        self.stages = nnx.List(
            [ConvReLU(*pair, 3, stride=2, rngs=rngs) for pair in itertools.pairwise(widths)]
        )
        rows, columns = (-(-side // 2**depth) for side in input_shape[:2])
        self.map_shape = (rows, columns, widths[-1])
        self.head = Dense(rows * widths[-1], num_classes, rngs=rngs)

    def feature_map(self, x: Float[Array, "b h w c"]) -> Float[Array, "b rows columns width"]:
        for stage in self.stages:
            x = stage(x)
        return x

    def __call__(self, x: Float[Array, "b h w c"], keys: Keys = None) -> Outputs:
        embedding = self.feature_map(x).mean(2, jnp.float32).reshape(len(x), -1)
        return Outputs(self.head(embedding), embedding)
