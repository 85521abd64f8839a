"""Layers shared by the networks.

Tensors are channels last. Parameters are float32 and every layer computes in the type of its
input, so casting a network's input to bfloat16 is all that mixed precision takes.
"""

from uatr_jax.models.layers.attention import TransformerLayer, attend, gelu
from uatr_jax.models.layers.conv import Conv, ConvNorm, ConvReLU, ConvSiLU, Dense
from uatr_jax.models.layers.dropout import dropout
from uatr_jax.models.layers.gates import SqueezeExcite
from uatr_jax.models.layers.kan import KAN
from uatr_jax.models.layers.norm import BatchNorm, LayerNorm
from uatr_jax.models.layers.pooling import (
    average_pool,
    box_blur,
    global_max,
    max_pool,
    patches,
    tile_max,
)
from uatr_jax.models.layers.residual import InvertedResidual, ResidualBlock

__all__ = [
    "KAN",
    "BatchNorm",
    "Conv",
    "ConvNorm",
    "ConvReLU",
    "ConvSiLU",
    "Dense",
    "InvertedResidual",
    "LayerNorm",
    "ResidualBlock",
    "SqueezeExcite",
    "TransformerLayer",
    "attend",
    "average_pool",
    "box_blur",
    "dropout",
    "gelu",
    "global_max",
    "max_pool",
    "patches",
    "tile_max",
]
