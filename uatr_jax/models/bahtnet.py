"""BAHTNet, the Boundary-Aware Hybrid Transformer Network. Equation numbers are the paper's."""

import itertools
from typing import Literal

import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Float
from pydantic import NonNegativeFloat, PositiveInt

from uatr_jax.errors import UatrError
from uatr_jax.models.layers import (
    KAN,
    BatchNorm,
    Conv,
    ConvNorm,
    ConvReLU,
    Dense,
    LayerNorm,
    ResidualBlock,
    gelu,
    patches,
    stem_pool,
)
from uatr_jax.models.layers.initialisers import zeros
from uatr_jax.models.network import Network
from uatr_jax.ops.attention import simam
from uatr_jax.ops.pool import global_max
from uatr_jax.types import Keys, Outputs

Map = Float[Array, "b h w c"]

# Table 1, Conv2 to Conv5: channels as a multiple of the stem's, and stride.
STAGES = ((2, 1), (4, 2), (8, 2), (16, 2))
STRIPS = (7, 11, 21)
HEAD_WIDTHS = (64, 32)
PATCH = 16


class BoundaryGate(nnx.Module):
    """Amplifies features that differ from their 3x3 neighbourhood (CBM, Eqs. 6-8)."""

    def __init__(self, channels: int, *, rngs: nnx.Rngs) -> None:
        self.gate = ConvNorm(channels, channels, 1, rngs=rngs)

    def __call__(self, x: Map) -> Map:
        x = simam(x)
        edges = x - nnx.avg_pool(x, (3, 3), padding="SAME")
        return simam(x + x * nnx.sigmoid(self.gate(edges)))


class ChannelPriorAttention(nnx.Module):
    """Weighs channels, then positions within each channel (CPCA, Eqs. 9-12)."""

    def __init__(self, channels: int, *, rngs: nnx.Rngs) -> None:
        def depthwise(height: int, width: int) -> nnx.Conv:
            return Conv(
                channels, channels, (height, width), feature_group_count=channels, rngs=rngs
            )

        self.squeeze = Dense(channels, channels // 4, rngs=rngs)
        self.excite = Dense(channels // 4, channels, rngs=rngs)
        self.local = depthwise(5, 5)
        self.rows = nnx.List([depthwise(1, length) for length in STRIPS])
        self.columns = nnx.List([depthwise(length, 1) for length in STRIPS])
        self.mix = Dense(channels, channels, rngs=rngs)

    def __call__(self, x: Map) -> Map:
        pooled = jnp.stack([x.mean((1, 2)), global_max(x)])
        x = x * nnx.sigmoid(self.excite(nnx.relu(self.squeeze(pooled))).sum(0))[:, None, None]
        local = self.local(x)
        strips = (down(across(local)) for across, down in zip(self.rows, self.columns, strict=True))
        return x * self.mix(sum(strips, local))


class CBCARM(nnx.Module):
    """The grouped trunk, with CBM after Conv3 and CPCA after Conv5 (Table 1)."""

    def __init__(
        self, inputs: int, width: int, groups: int, cbm: bool, cpca: bool, *, rngs: nnx.Rngs
    ) -> None:
        self.stem = ConvReLU(inputs, width, 7, stride=2, rngs=rngs)
        self.blocks = nnx.List[ResidualBlock]()
        self.channels = width
        for multiple, stride in STAGES:
            outputs = multiple * width
            self.blocks.append(ResidualBlock(self.channels, outputs, stride, groups, rngs=rngs))
            self.blocks.append(ResidualBlock(outputs, outputs, 1, groups, rngs=rngs))
            self.channels = outputs
        self.cbm = BoundaryGate(STAGES[1][0] * width, rngs=rngs) if cbm else None
        self.cpca = ChannelPriorAttention(self.channels, rngs=rngs) if cpca else None

    def __call__(self, x: Map) -> Map:
        x = stem_pool(self.stem(x))
        for index, block in enumerate(self.blocks):
            x = block(x)
            if self.cbm and index == 3:
                x = self.cbm(x)
        return self.cpca(x) if self.cpca else x


def _unit_length(x: Float[Array, "b tokens heads d"]) -> Float[Array, "b tokens heads d"]:
    """Along the tokens. In float16 the squares would overflow, and the 1e-12 would be zero."""
    wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    return (wide * lax.rsqrt(jnp.square(wide).sum(1, keepdims=True) + 1e-12)).astype(x.dtype)


class CrossCovarianceAttention(nnx.Module):
    """Attention among channels rather than positions (Eqs. 13-14)."""

    def __init__(self, channels: int, heads: int, *, rngs: nnx.Rngs) -> None:
        self.norm = LayerNorm(channels, rngs=rngs)
        self.qkv = Dense(channels, 3 * channels, rngs=rngs)
        self.log_temperature = nnx.Param(zeros(None, (heads, 1, 1)))  # So that it stays positive.
        self.project = Dense(channels, channels, rngs=rngs)

    def __call__(self, x: Map) -> Map:
        batch, height, width, _ = x.shape
        heads = self.log_temperature.shape[0]
        qkv = self.qkv(self.norm(x)).reshape(batch, height * width, 3, heads, -1)
        q, k, v = jnp.unstack(qkv, axis=2)
        q, k = _unit_length(q), _unit_length(k)
        covariance = jnp.einsum("bnhq,bnhk->bhqk", q, k) * jnp.exp(-self.log_temperature[...])
        attention = nnx.softmax(covariance).astype(x.dtype)
        return self.project(jnp.einsum("bhqk,bnhk->bnhq", attention, v).reshape(x.shape))


class LocalPatchInteraction(nnx.Module):
    """Lets neighbouring positions meet, which attention among channels does not (LPI)."""

    def __init__(self, channels: int, *, rngs: nnx.Rngs) -> None:
        self.norm = LayerNorm(channels, rngs=rngs)
        self.first = Conv(channels, channels, (3, 3), feature_group_count=channels, rngs=rngs)
        self.batch_norm = BatchNorm(channels, rngs=rngs)
        self.second = Conv(channels, channels, (3, 3), feature_group_count=channels, rngs=rngs)

    def __call__(self, x: Map) -> Map:
        return self.second(self.batch_norm(gelu(self.first(self.norm(x)))))


class MLP(nnx.Module):
    def __init__(self, *widths: int, rngs: nnx.Rngs) -> None:
        self.norm = LayerNorm(widths[0], rngs=rngs)
        self.layers = nnx.List([Dense(*pair, rngs=rngs) for pair in itertools.pairwise(widths)])

    def __call__(self, x: Array) -> Array:
        x = self.layers[0](self.norm(x))
        for layer in self.layers[1:]:
            x = layer(gelu(x))
        return x


class XCATBlock(nnx.Module):
    def __init__(self, channels: int, heads: int, xca: bool, lpi: bool, *, rngs: nnx.Rngs) -> None:
        self.xca = CrossCovarianceAttention(channels, heads, rngs=rngs) if xca else None
        self.lpi = LocalPatchInteraction(channels, rngs=rngs) if lpi else None
        self.mlp = MLP(channels, 4 * channels, channels, rngs=rngs)

    def __call__(self, x: Map) -> Map:
        for branch in (self.xca, self.lpi, self.mlp):
            if branch:
                x = x + branch(x)
        return x


class XCAT(nnx.Module):
    """The transformer encoder, over `patch` x `patch` squares of its input (Section 2.4)."""

    def __init__(
        self, inputs: int, patch: int, channels: int, blocks: list[XCATBlock], *, rngs: nnx.Rngs
    ) -> None:
        self.patch = patch
        self.embed = Dense(patch * patch * inputs, channels, rngs=rngs)
        self.blocks = nnx.List(blocks)

    def __call__(self, x: Map) -> Map:
        x = self.embed(patches(x, self.patch))
        for block in self.blocks:
            x = block(x)
        return x


class BAHTNet(Network):
    """CBCARM, then XCAT, then a KAN head.

    The paper's ablations are flags: S1 `cbcarm=False`, S2 `xcat=False`, S3 `parallel=True`,
    S4 `head="mlp"`, C1 `cbm=False`, C2 `cpca=False`, X1 `xca=False` and X2 `lpi=False`.
    """

    def __init__(
        self,
        input_shape: tuple[int, ...],
        num_classes: int,
        *,
        cbcarm: bool = True,
        xcat: bool = True,
        parallel: bool = False,
        head: Literal["kan", "mlp"] = "kan",
        cbm: bool = True,
        cpca: bool = True,
        xca: bool = True,
        lpi: bool = True,
        width: PositiveInt = 64,
        groups: PositiveInt = 32,
        xcat_width: PositiveInt = 256,
        xcat_depth: PositiveInt = 2,
        heads: PositiveInt = 4,
        kan_penalty: NonNegativeFloat = 1e-4,
        rngs: nnx.Rngs,
    ) -> None:
        if not (cbcarm or xcat):
            raise UatrError("BAHTNet needs model.cbcarm or model.xcat; both are off.")
        if parallel and not (cbcarm and xcat):
            raise UatrError("model.parallel needs both model.cbcarm and model.xcat.")
        if width % groups or xcat_width % heads:
            raise UatrError(
                f"model.groups ({groups}) must divide model.width ({width}), and "
                f"model.heads ({heads}) must divide model.xcat_width ({xcat_width})."
            )
        inputs = input_shape[-1]
        trunk_width = STAGES[-1][0] * width
        self.in_series = cbcarm and xcat and not parallel
        self.cbcarm = CBCARM(inputs, width, groups, cbm, cpca, rngs=rngs) if cbcarm else None

        def encoder() -> XCAT:
            blocks = [XCATBlock(xcat_width, heads, xca, lpi, rngs=rngs) for _ in range(xcat_depth)]
            channels, patch = (trunk_width, 1) if self.in_series else (inputs, PATCH)
            return XCAT(channels, patch, xcat_width, blocks, rngs=rngs)

        self.xcat = encoder() if xcat else None
        pooled = xcat_width if self.in_series else cbcarm * trunk_width + xcat * xcat_width
        widths = (pooled, *HEAD_WIDTHS, num_classes)
        self.head = KAN(widths, rngs=rngs) if head == "kan" else MLP(*widths, rngs=rngs)
        self.kan_penalty = kan_penalty

    def __call__(self, x: Map, keys: Keys = None) -> Outputs:
        if self.in_series and self.cbcarm and self.xcat:
            maps = [self.xcat(self.cbcarm(x))]
        else:
            maps = [branch(x) for branch in (self.cbcarm, self.xcat) if branch]
        # The head stays in float32: LDAM multiplies its rounding errors by 30.
        wide = jnp.promote_types(x.dtype, jnp.float32)
        embedding = jnp.hstack([features.mean((1, 2), wide) for features in maps])
        return Outputs(self.head(embedding), embedding)

    def penalty(self) -> Float[Array, ""] | float:
        return self.kan_penalty * self.head.penalty() if isinstance(self.head, KAN) else 0.0

    def refit(self, embeddings: Float[Array, "n width"]) -> None:
        if isinstance(self.head, KAN):
            self.head.update_grid(embeddings)
