"""ResNet's basic block."""

from flax import nnx
from jaxtyping import Array, Float

from uatr_jax.models.layers.conv import ConvNorm, ConvReLU


class ResidualBlock(nnx.Module):
    """Two 3x3 convolutions, in `groups` groups, around a shortcut."""

    def __init__(
        self, inputs: int, outputs: int, stride: int, groups: int = 1, *, rngs: nnx.Rngs
    ) -> None:
        self.first = ConvReLU(inputs, outputs, 3, stride=stride, groups=groups, rngs=rngs)
        self.second = ConvNorm(outputs, outputs, 3, groups=groups, rngs=rngs)
        self.shortcut = (
            ConvNorm(inputs, outputs, 1, stride=stride, rngs=rngs) if inputs != outputs else None
        )

    def __call__(self, x: Float[Array, "b h w inputs"]) -> Float[Array, "b y x outputs"]:
        shortcut = self.shortcut(x) if self.shortcut else x
        return nnx.relu(shortcut + self.second(self.first(x)))
