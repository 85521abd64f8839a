"""EfficientNet (Tan and Le 2019), without stochastic depth."""

import math
from typing import ClassVar

from flax import nnx

from uatr_jax.models.baselines.mobilenet import to_eights
from uatr_jax.models.baselines.stack import Stack
from uatr_jax.models.layers import ConvSiLU, InvertedResidual, SqueezeExcite


class EfficientNetB0(Stack):
    # Expansion, kernel, channels, repeats and stride.
    stages: ClassVar = (
        (1, 3, 16, 1, 1),
        (6, 3, 24, 2, 2),
        (6, 5, 40, 2, 2),
        (6, 3, 80, 3, 2),
        (6, 5, 112, 3, 1),
        (6, 5, 192, 4, 2),
        (6, 3, 320, 1, 1),
    )
    scaling: ClassVar[tuple[float, float, float]] = (1.0, 1.0, 0.2)
    """Of width and of depth, and the rate of dropout."""
    hub_weights = "timm/efficientnet_b0.ra_in1k"

    def __init__(self, input_shape: tuple[int, ...], num_classes: int, *, rngs: nnx.Rngs) -> None:
        wider, deeper, rate = self.scaling
        channels, last = to_eights(32 * wider), to_eights(1280 * wider)
        layers: list[nnx.Module] = [ConvSiLU(input_shape[-1], channels, 3, stride=2, rngs=rngs)]
        for expansion, kernel, width, repeats, first_stride in self.stages:
            for stride in (first_stride, *[1] * (math.ceil(repeats * deeper) - 1)):
                wide, outputs = expansion * channels, to_eights(width * wider)
                gate = SqueezeExcite(wide, channels // 4, nnx.silu, rngs=rngs)
                layers.append(
                    InvertedResidual(
                        channels, wide, outputs, kernel, stride, nnx.silu, gate, rngs=rngs
                    )
                )
                channels = outputs
        layers.append(ConvSiLU(channels, last, 1, rngs=rngs))
        super().__init__(layers, last, num_classes, rate, rngs)


class EfficientNetB1(EfficientNetB0):
    scaling = (1.0, 1.1, 0.2)
    hub_weights = ""


class EfficientNetB2(EfficientNetB1):
    scaling = (1.1, 1.2, 0.3)


class EfficientNetB3(EfficientNetB1):
    scaling = (1.2, 1.4, 0.3)
