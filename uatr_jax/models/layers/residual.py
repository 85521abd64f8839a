"""Blocks with a shortcut."""

from flax import nnx
from jaxtyping import Array, Float

from uatr_jax.models.layers.conv_norm import Activation, ConvNorm, ConvReLU


class ResidualBlock(nnx.Module):
    """Two 3x3 convolutions, in `groups` groups, around a shortcut."""

    def __init__(
        self, inputs: int, outputs: int, stride: int, groups: int = 1, *, rngs: nnx.Rngs
    ) -> None:
        self.first = ConvReLU(inputs, outputs, 3, stride=stride, groups=groups, rngs=rngs)
        self.second = ConvReLU(outputs, outputs, 3, groups=groups, rngs=rngs)
        self.shortcut = (
            ConvNorm(inputs, outputs, 1, stride=stride, rngs=rngs) if inputs != outputs else None
        )

    def __call__(self, x: Float[Array, "b h w inputs"]) -> Float[Array, "b y x outputs"]:
        return self.second(self.first(x), plus=self.shortcut(x) if self.shortcut else x)


class InvertedResidual(nnx.Module):
    """MobileNetV2's block: widen, filter each channel, optionally `gate`, and narrow.

    `expand` takes the place of the first 1x1 convolution.
    """

    def __init__(
        self,
        inputs: int,
        wide: int,
        outputs: int,
        kernel: int,
        stride: int,
        activation: Activation,
        gate: nnx.Module | None = None,
        expand: nnx.Module | None = None,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        if expand is None and wide != inputs:
            expand = ConvNorm(inputs, wide, 1, activation=activation, rngs=rngs)
        self.expand, self.gate = expand, gate
        self.depthwise = ConvNorm(
            wide, wide, kernel, stride=stride, groups=wide, activation=activation, rngs=rngs
        )
        self.project = ConvNorm(wide, outputs, 1, rngs=rngs)
        self.residual = stride == 1 and inputs == outputs

    def __call__(self, x: Float[Array, "b h w inputs"]) -> Float[Array, "b y x outputs"]:
        y = self.depthwise(self.expand(x) if self.expand else x)
        return self.project(self.gate(y) if self.gate else y, plus=x if self.residual else None)
