"""VGGish (Hershey et al. 2017)."""

from typing import ClassVar

import jax
from flax import nnx
from jaxtyping import Array, Float

from uatr_jax.models.baselines.stack import Map, Stack
from uatr_jax.models.layers import Conv, Dense, tile_max
from uatr_jax.models.layers.initialisers import fan_in

# What its own input of 64 bands and 96 frames leaves. Any other is resized to this.
GRID = (4, 6)
# He's initialiser, since nothing here normalises.
HE = fan_in(6**0.5)


class Layer(nnx.Module):
    def __init__(self, inputs: int, outputs: int, pooled: bool, rngs: nnx.Rngs) -> None:
        self.conv = Conv(inputs, outputs, (3, 3), use_bias=True, kernel_init=HE, rngs=rngs)
        self.pooled = pooled

    def __call__(self, x: Map) -> Map:
        x = nnx.relu(self.conv(x))
        return tile_max(x, 2) if self.pooled else x


class VGGish(Stack):
    # Channels and convolutions of each stage.
    stages: ClassVar = ((64, 1), (128, 1), (256, 2), (512, 2))
    dense_widths: ClassVar = (4096, 4096, 128)

    def __init__(self, input_shape: tuple[int, ...], num_classes: int, *, rngs: nnx.Rngs) -> None:
        layers, channels = [], input_shape[-1]
        for outputs, depth in self.stages:
            for number in range(1, depth + 1):
                layers.append(Layer(channels, outputs, number == depth, rngs))
                channels = outputs
        self.dense, width = nnx.List[nnx.Linear](), GRID[0] * GRID[1] * channels
        for outputs in self.dense_widths:
            self.dense.append(Dense(width, outputs, kernel_init=HE, rngs=rngs))
            width = outputs
        super().__init__(layers, width, num_classes, 0, rngs)

    def pool(self, x: Map) -> Float[Array, "b width"]:
        x = jax.image.resize(x, (len(x), *GRID, x.shape[-1]), "linear").reshape(len(x), -1)
        for dense in self.dense:
            x = nnx.relu(dense(x))
        return x.astype(self.head.kernel.dtype)
