"""ResNet18 (He et al. 2016)."""

from flax import nnx
from jaxtyping import Array, Float

from uatr_jax.models.layers import ConvNorm, Dense, ResidualBlock, max_pool
from uatr_jax.models.network import Network
from uatr_jax.types import Keys, Outputs

STEM_WIDTH = 64
# Channels and stride of each block.
BLOCKS = ((64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1))


class ResNet18(Network):
    def __init__(self, input_shape: tuple[int, ...], num_classes: int, *, rngs: nnx.Rngs) -> None:
        self.stem = ConvNorm(input_shape[-1], STEM_WIDTH, 7, stride=2, rngs=rngs)
        self.blocks, channels = nnx.List[ResidualBlock](), STEM_WIDTH
        for outputs, stride in BLOCKS:
            self.blocks.append(ResidualBlock(channels, outputs, stride, rngs=rngs))
            channels = outputs
        self.head = Dense(channels, num_classes, rngs=rngs)

    def __call__(self, x: Float[Array, "b h w c"], keys: Keys = None) -> Outputs:
        x = nnx.relu(max_pool(self.stem(x)))
        for block in self.blocks:
            x = block(x)
        embedding = x.mean((1, 2), self.head.kernel.dtype)
        return Outputs(self.head(embedding), embedding)
