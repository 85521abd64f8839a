"""DenseNet (Huang et al. 2017), and its cross-stage partial form (Wang et al. 2020)."""

from typing import ClassVar

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from uatr_jax.models.baselines.stack import Map, Stack
from uatr_jax.models.layers import BatchNorm, Conv, ConvReLU, average_pool, stem_pool

GROWTH = 32


class Stem(nnx.Module):
    def __init__(self, inputs: int, rngs: nnx.Rngs) -> None:
        self.conv = ConvReLU(inputs, 2 * GROWTH, 7, stride=2, rngs=rngs)

    def __call__(self, x: Map) -> Map:
        return stem_pool(self.conv(x))


class DenseLayer(nnx.Module):
    def __init__(self, inputs: int, rngs: nnx.Rngs) -> None:
        self.norm = BatchNorm(inputs, rngs=rngs)
        self.narrow = ConvReLU(inputs, 4 * GROWTH, 1, rngs=rngs)
        self.grow = Conv(4 * GROWTH, GROWTH, (3, 3), rngs=rngs)

    def __call__(self, x: Map) -> Map:
        grown = self.grow(self.narrow(nnx.relu(self.norm(x))))
        return jnp.concatenate([x, grown], axis=-1)


class Transition(nnx.Module):
    """Halves the channels. It pools before its 1x1 convolution: the same function, for less."""

    def __init__(self, inputs: int, pool: int, rngs: nnx.Rngs) -> None:
        self.norm = BatchNorm(inputs, rngs=rngs)
        self.conv = Conv(inputs, inputs // 2, (1, 1), rngs=rngs)
        self.pool = pool

    def __call__(self, x: Map) -> Map:
        # The published pool drops an odd row or column. We keep one that is all there is.
        rows, columns = (max(side - side % self.pool, 1) for side in x.shape[1:3])
        return self.conv(average_pool(nnx.relu(self.norm(x))[:, :rows, :columns], self.pool))


class DenseBlock(nnx.Module):
    """If `partial`, half of the channels go around the layers and a transition of their own."""

    def __init__(self, inputs: int, depth: int, partial: bool, rngs: nnx.Rngs) -> None:
        self.around = inputs // 2 * partial
        through = inputs - self.around
        self.layers = nnx.List([DenseLayer(through + n * GROWTH, rngs) for n in range(depth)])
        grown = through + depth * GROWTH
        self.transition = Transition(grown, 1, rngs) if partial else None
        self.outputs = self.around + grown // 2 if partial else grown

    def __call__(self, x: Map) -> Map:
        around, x = x[..., : self.around], x[..., self.around :]
        for layer in self.layers:
            x = layer(x)
        return jnp.concatenate([around, self.transition(x)], axis=-1) if self.transition else x


class DenseNet121(Stack):
    depths: ClassVar[tuple[int, ...]] = (6, 12, 24, 16)
    partial: ClassVar[bool] = False

    def __init__(self, input_shape: tuple[int, ...], num_classes: int, *, rngs: nnx.Rngs) -> None:
        layers: list[nnx.Module] = [Stem(input_shape[-1], rngs)]
        channels = 2 * GROWTH
        for stage, depth in enumerate(self.depths):
            if stage:
                layers.append(Transition(channels, 2, rngs))
                channels //= 2
            layers.append(block := DenseBlock(channels, depth, self.partial, rngs))
            channels = block.outputs
        super().__init__([*layers, BatchNorm(channels, rngs=rngs)], channels, num_classes, 0, rngs)

    def pool(self, x: Map) -> Float[Array, "b width"]:
        return super().pool(nnx.relu(x))


class CSPDenseNet(DenseNet121):
    partial = True
