"""Blocks that the networks share, all made of Flax's own layers. Tensors are channels last."""

from uatr_jax.models.layers.attention import TransformerLayer
from uatr_jax.models.layers.conv_norm import ConvNorm, ConvReLU, ConvSiLU
from uatr_jax.models.layers.dropout import dropout
from uatr_jax.models.layers.gates import SqueezeExcite
from uatr_jax.models.layers.heads import StandardisingHead
from uatr_jax.models.layers.kan import KAN
from uatr_jax.models.layers.pooling import average_pool, patches, stem_pool, tile_max
from uatr_jax.models.layers.residual import InvertedResidual, ResidualBlock
from uatr_jax.models.layers.standard import BatchNorm, Conv, Dense, LayerNorm
from uatr_jax.ops.reference import exact_gelu as gelu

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
    "StandardisingHead",
    "TransformerLayer",
    "average_pool",
    "dropout",
    "gelu",
    "patches",
    "stem_pool",
    "tile_max",
]
