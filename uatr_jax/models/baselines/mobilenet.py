"""MobileNet V1 (Howard et al. 2017), V2 (Sandler et al. 2018) and V3 (Howard et al. 2019)."""

import functools
from typing import ClassVar

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from uatr_jax.models.baselines.stack import Map, Stack
from uatr_jax.models.layers import BatchNorm, ConvNorm, Dense, InvertedResidual, SqueezeExcite


def to_eights(channels: float) -> int:
    """The nearest multiple of 8 that is not a tenth smaller."""
    nearest = max(8, int(channels + 4) // 8 * 8)
    return nearest + 8 * (nearest < 0.9 * channels)


class MobileNetV1(Stack):
    # Channels, repeats and stride.
    stages: ClassVar = ((64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2))
    activation = staticmethod(nnx.relu6)
    use_scale: ClassVar[bool] = True

    def __init__(self, input_shape: tuple[int, ...], num_classes: int, *, rngs: nnx.Rngs) -> None:
        conv = functools.partial(
            ConvNorm, activation=self.activation, use_scale=self.use_scale, rngs=rngs
        )
        layers, channels = [conv(input_shape[-1], 32, 3, stride=2)], 32
        for outputs, repeats, first_stride in self.stages:
            for stride in (first_stride, *[1] * (repeats - 1)):
                layers.append(conv(channels, channels, 3, stride=stride, groups=channels))
                layers.append(conv(channels, outputs, 1))
                channels = outputs
        super().__init__(layers, channels, num_classes, 0, rngs)


class YAMNet(MobileNetV1):
    """AudioSet's MobileNet: plain ReLU, and BatchNorm without a scale."""

    activation = staticmethod(nnx.relu)
    use_scale = False


class CoordinateAttention(nnx.Module):
    """Gates each channel by row and by column (Hou et al. 2021)."""

    def __init__(self, channels: int, *, rngs: nnx.Rngs) -> None:
        hidden = max(8, channels // 32)
        self.squeeze = Dense(channels, hidden, use_bias=False, rngs=rngs)
        self.norm = BatchNorm(hidden, rngs=rngs)
        self.rows, self.columns = (Dense(hidden, channels, rngs=rngs) for _ in range(2))

    def __call__(self, x: Map) -> Map:
        means = jnp.concatenate([x.mean(2), x.mean(1)], axis=1)
        hidden = nnx.hard_swish(self.norm(self.squeeze(means)))
        rows, columns = jnp.split(hidden, [x.shape[1]], axis=1)
        by_row, by_column = nnx.sigmoid(self.rows(rows)), nnx.sigmoid(self.columns(columns))
        return x * by_row[:, :, None] * by_column[:, None]


class MobileNetV2(Stack):
    # Expansion, channels, repeats and stride.
    stages: ClassVar = (
        (1, 16, 1, 1),
        (6, 24, 2, 2),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    )
    attentive: ClassVar[bool] = False

    def __init__(self, input_shape: tuple[int, ...], num_classes: int, *, rngs: nnx.Rngs) -> None:
        conv = functools.partial(ConvNorm, activation=nnx.relu6, rngs=rngs)
        layers: list[nnx.Module] = [conv(input_shape[-1], channels := 32, 3, stride=2)]
        for expansion, outputs, repeats, first_stride in self.stages:
            for stride in (first_stride, *[1] * (repeats - 1)):
                wide, gated = expansion * channels, self.attentive and expansion > 1
                gate = CoordinateAttention(wide, rngs=rngs) if gated else None
                layers.append(
                    InvertedResidual(channels, wide, outputs, 3, stride, nnx.relu6, gate, rngs=rngs)
                )
                channels = outputs
        super().__init__([*layers, conv(channels, 1280, 1)], 1280, num_classes, 0.2, rngs)


class MobileNetV2CA(MobileNetV2):
    attentive = True


class MobileNetV3Small(Stack):
    # Kernel, inner width, channels, whether it is gated, and stride.
    blocks: ClassVar[tuple[tuple[int, int, int, bool, int], ...]] = (
        (3, 16, 16, True, 2),
        (3, 72, 24, False, 2),
        (3, 88, 24, False, 1),
        (5, 96, 40, True, 2),
        (5, 240, 40, True, 1),
        (5, 240, 40, True, 1),
        (5, 120, 48, True, 1),
        (5, 144, 48, True, 1),
        (5, 288, 96, True, 2),
        (5, 576, 96, True, 1),
        (5, 576, 96, True, 1),
    )
    relu_blocks: ClassVar[int] = 3
    head_width: ClassVar[int] = 1024
    hub_weights = "timm/mobilenetv3_small_100.lamb_in1k"

    def __init__(self, input_shape: tuple[int, ...], num_classes: int, *, rngs: nnx.Rngs) -> None:
        conv = functools.partial(ConvNorm, activation=nnx.hard_swish, rngs=rngs)
        excite = functools.partial(SqueezeExcite, gate=nnx.hard_sigmoid, rngs=rngs)
        layers: list[nnx.Module] = [conv(input_shape[-1], channels := 16, 3, stride=2)]
        for index, (kernel, wide, outputs, gated, stride) in enumerate(self.blocks):
            kind = nnx.relu if index < self.relu_blocks else nnx.hard_swish
            gate = excite(wide, to_eights(wide / 4)) if gated else None
            layers.append(
                InvertedResidual(channels, wide, outputs, kernel, stride, kind, gate, rngs=rngs)
            )
            channels = outputs
        layers.append(conv(channels, 6 * channels, 1))
        self.widen = Dense(6 * channels, self.head_width, dtype=jnp.float32, rngs=rngs)
        super().__init__(layers, self.head_width, num_classes, 0.2, rngs)

    def pool(self, x: Map) -> Float[Array, "b width"]:
        return nnx.hard_swish(self.widen(super().pool(x)))


class MobileNetV3Large(MobileNetV3Small):
    blocks = (
        (3, 16, 16, False, 1),
        (3, 64, 24, False, 2),
        (3, 72, 24, False, 1),
        (5, 72, 40, True, 2),
        (5, 120, 40, True, 1),
        (5, 120, 40, True, 1),
        (3, 240, 80, False, 2),
        (3, 200, 80, False, 1),
        (3, 184, 80, False, 1),
        (3, 184, 80, False, 1),
        (3, 480, 112, True, 1),
        (3, 672, 112, True, 1),
        (5, 672, 160, True, 2),
        (5, 960, 160, True, 1),
        (5, 960, 160, True, 1),
    )
    relu_blocks = 6
    head_width = 1280
    hub_weights = "timm/mobilenetv3_large_100.ra_in1k"
