"""ResNet (He et al. 2016), and its cross-stage partial form (Wang et al. 2020)."""

from typing import ClassVar

import jax.numpy as jnp
from flax import nnx

from uatr_jax.models.baselines.stack import Map
from uatr_jax.models.layers import ConvNorm, ConvReLU, Dense, ResidualBlock, stem_pool
from uatr_jax.models.network import Network
from uatr_jax.types import Keys, Outputs

STEM_WIDTH = 64


class Bottleneck(nnx.Module):
    """Strided in its 3x3 convolution, as published weights are."""

    def __init__(self, inputs: int, outputs: int, stride: int, *, rngs: nnx.Rngs) -> None:
        narrow = outputs // 4
        self.first = ConvReLU(inputs, narrow, 1, rngs=rngs)
        self.second = ConvReLU(narrow, narrow, 3, stride=stride, rngs=rngs)
        self.third = ConvReLU(narrow, outputs, 1, rngs=rngs)
        self.shortcut = (
            ConvNorm(inputs, outputs, 1, stride=stride, rngs=rngs) if inputs != outputs else None
        )

    def __call__(self, x: Map) -> Map:
        return self.third(self.second(self.first(x)), plus=self.shortcut(x) if self.shortcut else x)


class PartialStage(nnx.Module):
    """Half of the channels go through the blocks, and half around them."""

    def __init__(self, inputs: int, outputs: int, stride: int, depth: int, rngs: nnx.Rngs) -> None:
        half = outputs // 2
        self.split = ConvReLU(inputs, outputs, 3, stride=stride, rngs=rngs)
        self.blocks = nnx.List([ResidualBlock(half, half, 1, rngs=rngs) for _ in range(depth)])
        self.transition = ConvReLU(half, half, 1, rngs=rngs)
        self.merge = ConvReLU(outputs, outputs, 1, rngs=rngs)

    def __call__(self, x: Map) -> Map:
        around, x = jnp.split(self.split(x), 2, axis=-1)
        for block in self.blocks:
            x = block(x)
        return self.merge(jnp.concatenate([around, self.transition(x)], axis=-1))


class ResNet18(Network):
    depths: ClassVar[tuple[int, ...]] = (2, 2, 2, 2)
    block: ClassVar[type[ResidualBlock | Bottleneck]] = ResidualBlock
    first_width: ClassVar[int] = STEM_WIDTH
    hub_weights = "timm/resnet18.a1_in1k"

    def __init__(self, input_shape: tuple[int, ...], num_classes: int, *, rngs: nnx.Rngs) -> None:
        self.stem = ConvReLU(input_shape[-1], STEM_WIDTH, 7, stride=2, rngs=rngs)
        self.blocks, channels = nnx.List[nnx.Module](), STEM_WIDTH
        for stage, depth in enumerate(self.depths):
            outputs = self.first_width << stage
            self.blocks.extend(self._stage(channels, outputs, 2 if stage else 1, depth, rngs))
            channels = outputs
        self.head = Dense(channels, num_classes, rngs=rngs)
        self.map_shape = (input_shape[0] // 16, input_shape[1] // 16, channels // 2 + channels)

    def _stage(
        self, inputs: int, outputs: int, stride: int, depth: int, rngs: nnx.Rngs
    ) -> list[nnx.Module]:
        shapes = [(inputs, outputs, stride), *[(outputs, outputs, 1)] * (depth - 1)]
        return [self.block(*shape, rngs=rngs) for shape in shapes]

    def _last_two_stages(self, x: Map) -> tuple[Map, Map]:
        finer = x = stem_pool(self.stem(x))
        for block in self.blocks:
            before, x = x, block(x)
            if x.shape[-1] > before.shape[-1]:
                finer = before
        return finer, x

    def feature_map(self, x: Map) -> Map:
        """The last two stages side by side, for an image whose sides are multiples of 32."""
        finer, coarser = self._last_two_stages(x)
        return jnp.concatenate([finer, coarser.repeat(2, 1).repeat(2, 2)], axis=-1)

    def __call__(self, x: Map, keys: Keys = None) -> Outputs:
        embedding = self._last_two_stages(x)[1].mean((1, 2), self.head.kernel.dtype)
        return Outputs(self.head(embedding), embedding)


class ResNet34(ResNet18):
    depths = (3, 4, 6, 3)
    hub_weights = "timm/resnet34.a1_in1k"


class ResNet50(ResNet34):
    block = Bottleneck
    first_width = 4 * STEM_WIDTH
    hub_weights = "timm/resnet50.a1_in1k"


class ResNet101(ResNet50):
    depths = (3, 4, 23, 3)
    hub_weights = "timm/resnet101.a1_in1k"


class CSPResNet18(ResNet18):
    hub_weights = ""

    def _stage(
        self, inputs: int, outputs: int, stride: int, depth: int, rngs: nnx.Rngs
    ) -> list[nnx.Module]:
        return [PartialStage(inputs, outputs, stride, depth, rngs)]
