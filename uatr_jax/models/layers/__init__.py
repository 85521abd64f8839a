"""Blocks that the networks share, all made of Flax's own layers. Tensors are channels last.

- `Dense`, `Conv` and `LayerNorm` take the arguments of `nnx.Linear`, `nnx.Conv` and
  `nnx.LayerNorm`, and have PyTorch's initial values. `Conv` has no bias unless it is asked for one.
- `BatchNorm(channels)` has running statistics that suit short runs.
- `ConvNorm(inputs, outputs, kernel, stride=1, dilation=1, groups=1, activation=None)` is a square
  convolution and BatchNorm. `ConvReLU` and `ConvSiLU` have their activation set.
- `ResidualBlock(inputs, outputs, stride)` is ResNet's block, `InvertedResidual` is MobileNetV2's,
  and `SqueezeExcite(channels, hidden)` is a gate for it.
- `TransformerLayer(width, heads, hidden, activation)` takes `[batch, tokens, width]`.
- `KAN(widths)` and `StandardisingHead(width, classes)` are heads.
- `average_pool(x, size)`, `tile_max(x, size)`, `stem_pool(x)` and `patches(x, size)` shrink a map.
- `dropout(x, rate, keys, salt)` takes a network's `keys`, and another `salt` at each use.

Every layer also takes `rngs`.

Example:
    >>> from flax import nnx
    >>> from uatr_jax.models import layers
    >>> block = layers.ConvReLU(1, 8, 3, stride=2, rngs=nnx.Rngs(0))
    >>> block(np.ones((2, 32, 48, 1), np.float32)).shape
    (2, 16, 24, 8)
"""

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
