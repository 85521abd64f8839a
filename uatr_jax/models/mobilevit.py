"""MobileViT (Mehta and Rastegari 2022), with the sonar paper's changes and section numbers."""

from typing import Annotated, Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float
from pydantic import Field

from uatr_jax.models.layers import (
    Conv,
    ConvNorm,
    ConvSiLU,
    Dense,
    InvertedResidual,
    LayerNorm,
    SqueezeExcite,
    TransformerLayer,
    dropout,
)
from uatr_jax.models.network import Network
from uatr_jax.types import Keys, Outputs

Map = Float[Array, "b h w c"]


class Size(NamedTuple):
    expansion: int
    channels: tuple[int, int, int, int, int]
    token_widths: tuple[int, int, int]


SIZES = {
    "xxs": Size(2, (16, 24, 48, 64, 80), (64, 80, 96)),
    "xs": Size(4, (32, 48, 64, 80, 96), (96, 120, 144)),
    "s": Size(4, (32, 64, 96, 128, 160), (144, 192, 240)),
}
STEM_WIDTH, HEADS, PATCH, SCALES = 16, 4, 2, 4
DEPTHS = (2, 4, 3)


def _one_plus_sigmoid(x: Array) -> Array:
    return 1 + nnx.sigmoid(x)


class Res2NetSE(nnx.Module):
    """Res2Net without its shortcut, then squeeze-and-excitation (Section 3.3, Eqs. 1-3).

    The paper gives no widths. Half the output inside, and a gate that does not narrow, come
    closest to both its 2.90 M parameters and its 1.20 G multiply-adds.
    With `gate_shortcut` the gate's input is added to its output, as the paper's text says, and the
    last SiLU follows that sum. Without it the SiLU precedes the gate, as Eq. 3 alone suggests.
    """

    def __init__(self, inputs: int, outputs: int, gate_shortcut: bool, *, rngs: nnx.Rngs) -> None:
        part = outputs // (2 * SCALES)
        self.split = ConvSiLU(inputs, SCALES * part, 1, rngs=rngs)
        self.scales = nnx.List([ConvSiLU(part, part, 3, rngs=rngs) for _ in range(SCALES - 1)])
        activation, gate = (None, _one_plus_sigmoid) if gate_shortcut else (nnx.silu, nnx.sigmoid)
        self.fuse = ConvNorm(SCALES * part, outputs, 1, activation=activation, rngs=rngs)
        self.gate = SqueezeExcite(outputs, outputs, gate=gate, rngs=rngs)
        self.gate_shortcut = gate_shortcut

    def __call__(self, x: Map) -> Map:
        parts = list(jnp.split(self.split(x), SCALES, axis=-1))
        for index, scale in enumerate(self.scales, 1):
            parts[index] = scale(parts[index] + parts[index - 1] if index > 1 else parts[index])
        gated = self.gate(self.fuse(jnp.concatenate(parts, axis=-1)))
        return nnx.silu(gated) if self.gate_shortcut else gated


def _resized(x: Map, height: int, width: int) -> Map:
    return jax.image.resize(x, (len(x), height, width, x.shape[-1]), "linear", antialias=False)


class MobileViTBlock(nnx.Module):
    """Local convolutions, a transformer across patches, and their fusion (Figures 2 and 4)."""

    def __init__(self, channels: int, width: int, depth: int, skips: bool, rngs: nnx.Rngs) -> None:
        self.local = ConvSiLU(channels, channels, 3, rngs=rngs)
        self.embed = Conv(channels, width, (1, 1), rngs=rngs)
        self.layers = nnx.List(
            [TransformerLayer(width, HEADS, 2 * width, nnx.silu, rngs=rngs) for _ in range(depth)]
        )
        self.norm = LayerNorm(width, rngs=rngs)
        self.project = ConvSiLU((1 + skips) * width, channels, 1, rngs=rngs)
        self.fuse = ConvSiLU(2 * channels, channels, 3, rngs=rngs)
        self.skips = skips

    def _across_patches(self, x: Map) -> Map:
        """Unfold, transform, fold: each pixel attends to the same pixel of every other patch."""
        batch, height, width, channels = x.shape
        rows, columns = -(-height // PATCH), -(-width // PATCH)
        x = _resized(x, rows * PATCH, columns * PATCH)
        x = x.reshape(batch, rows, PATCH, columns, PATCH, channels).transpose(0, 2, 4, 1, 3, 5)
        tokens = x.reshape(-1, rows * columns, channels)
        for layer in self.layers:
            tokens = layer(tokens)
        x = self.norm(tokens).reshape(x.shape).transpose(0, 3, 1, 4, 2, 5)
        return _resized(x.reshape(batch, rows * PATCH, columns * PATCH, channels), height, width)

    def __call__(self, x: Map) -> Map:
        local = self.local(x)
        embedded = self.embed(local)
        folded = self._across_patches(embedded)
        if self.skips:  # Section 3.2.
            x, folded = local, jnp.concatenate([embedded, folded], axis=-1)
        return self.fuse(jnp.concatenate([x, self.project(folded)], axis=-1))


def _start_gently(blocks: nnx.Module) -> None:
    """Starts the blocks close to a blur: SiLU nearly linear, and the transformers nearly off.

    Sixty random layers with few shortcuts are chaotic, and a few thousand steps do not tame them.
    """

    def rescale(parameter: Any, factor: float, plus: np.ndarray | float = 0) -> None:
        parameter[...] = jax.device_put(np.float32(factor * np.asarray(parameter[...]) + plus))

    for _, layer in nnx.iter_modules(blocks):
        if isinstance(layer, ConvNorm):
            rescale(layer.norm.scale, 0.2)
        elif isinstance(layer, InvertedResidual):
            rescale(
                layer.depthwise.conv.kernel,
                0.3,
                np.outer([1, 2, 1], [1, 2, 1])[..., None, None] / 10,
            )
        elif isinstance(layer, TransformerLayer):
            rescale(layer.project.kernel, 0.1)
            rescale(layer.narrow.kernel, 0.1)


class MobileViT(Network):
    """The improved MobileViT. With `skips` and `res2net` off it is the original (Table 4)."""

    def __init__(
        self,
        input_shape: tuple[int, ...],
        num_classes: int,
        *,
        size: Literal["xxs", "xs", "s"] = "xs",
        skips: bool = True,
        res2net: bool = True,
        gate_shortcut: bool = True,
        dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1,
        rngs: nnx.Rngs,
    ) -> None:
        expansion, (first, second, *later), token_widths = SIZES[size]

        def mv2(inputs: int, outputs: int, stride: int) -> InvertedResidual:
            """Figures 6 and 9."""
            wide = expansion * inputs
            expand = Res2NetSE(inputs, wide, gate_shortcut, rngs=rngs) if res2net else None
            return InvertedResidual(
                inputs, wide, outputs, 3, stride, nnx.silu, expand=expand, rngs=rngs
            )

        self.stem = ConvSiLU(input_shape[-1], STEM_WIDTH, 3, stride=2, rngs=rngs)
        self.blocks, channels = nnx.List[nnx.Module](), STEM_WIDTH
        for outputs, stride in ((first, 1), (second, 2), (second, 1), (second, 1)):
            self.blocks.append(mv2(channels, outputs, stride))
            channels = outputs
        for outputs, width, depth in zip(later, token_widths, DEPTHS, strict=True):
            self.blocks.append(mv2(channels, outputs, 2))
            self.blocks.append(MobileViTBlock(outputs, width, depth, skips, rngs))
            channels = outputs
        _start_gently(self.blocks)
        self.widen = ConvSiLU(channels, 4 * channels, 1, rngs=rngs)
        self.head = Dense(4 * channels, num_classes, rngs=rngs)
        self.rate = dropout

    def __call__(self, x: Map, keys: Keys = None) -> Outputs:
        for block in (self.stem, *self.blocks, self.widen):
            x = block(x)
        embedding = x.mean((1, 2), self.head.kernel.dtype)
        return Outputs(self.head(dropout(embedding, self.rate, keys, salt=0)), embedding)
