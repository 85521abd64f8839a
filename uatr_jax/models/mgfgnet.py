"""MGFGNet, the multi-gradient flow network. Section and equation numbers are the paper's."""

from typing import Annotated

import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Float
from pydantic import Field

from uatr_jax.models.layers import ConvSiLU, Dense, LayerNorm, average_pool
from uatr_jax.models.layers.initialisers import zeros
from uatr_jax.models.network import Network
from uatr_jax.ops.attention import attend
from uatr_jax.types import Keys, Outputs

Map = Float[Array, "b h w c"]

# The paper gives no widths. These make its 5.45 M parameters, with 3% of them in CAFM.
STEM_WIDTH, LAST_WIDTH, HEAD_WIDTH = 32, 1024, 1280
# Layers 2 to 7: channels, residual units, and the pooling that takes keys to 1/32 of the input.
STAGES = ((64, 1, 8), (128, 2, 4), (224, 4, 2))
HEADS = 2
DILATIONS = (1, 3, 5)


class PooledSelfAttention(nnx.Module):
    """Multi-head self-attention (Eqs. 7-9) from every position to tiles of `pool` x `pool`."""

    def __init__(self, channels: int, pool: int, *, rngs: nnx.Rngs) -> None:
        self.pool = pool
        self.norm = LayerNorm(channels, rngs=rngs)
        self.query = Dense(channels, channels, use_bias=False, rngs=rngs)
        self.key_value = Dense(channels, 2 * channels, use_bias=False, rngs=rngs)
        self.project = Dense(channels, channels, use_bias=False, rngs=rngs)

    def __call__(self, x: Map) -> Map:
        x = self.norm(x)
        query = lax.collapse(self.query(x), 1, 3)
        key, value = jnp.split(
            self.key_value(lax.collapse(average_pool(x, self.pool), 1, 3)), 2, -1
        )
        return self.project(attend(HEADS, query, key, value).reshape(x.shape))


class AttentiveUnit(nnx.Module):
    """Two residual 3x3 convolutions, then residual self-attention."""

    def __init__(self, channels: int, pool: int, *, rngs: nnx.Rngs) -> None:
        self.first = ConvSiLU(channels, channels, 3, rngs=rngs)
        self.second = ConvSiLU(channels, channels, 3, rngs=rngs)
        self.attention = PooledSelfAttention(channels, pool, rngs=rngs)

    def __call__(self, x: Map) -> Map:
        x = x + self.second(self.first(x))
        return x + self.attention(x)


class MultiGradBlock(nnx.Module):
    """Sends half the channels down a chain of units, and merges every stop on it (Section 2.3)."""

    def __init__(self, channels: int, units: int, pool: int, *, rngs: nnx.Rngs) -> None:
        half = channels // 2
        self.split = ConvSiLU(channels, channels, 1, rngs=rngs)
        self.units = nnx.List([AttentiveUnit(half, pool, rngs=rngs) for _ in range(units)])
        self.merge = ConvSiLU((2 + units) * half, channels, 1, rngs=rngs)

    def __call__(self, x: Map) -> Map:
        flows = list(jnp.split(self.split(x), 2, axis=-1))
        for unit in self.units:
            flows.append(unit(flows[-1]))
        return self.merge(jnp.concatenate(flows, axis=-1))


class CAFM(nnx.Module):
    """Three dilated views, fused by an adaptive and a cascade path (Section 2.4)."""

    def __init__(self, channels: int, *, rngs: nnx.Rngs) -> None:
        self.views = nnx.List(
            [
                ConvSiLU(channels, channels, 3, dilation=rate, groups=channels, rngs=rngs)
                for rate in DILATIONS
            ]
        )
        self.votes = nnx.List([Dense(channels, 1, rngs=rngs) for _ in DILATIONS])
        self.cascade = ConvSiLU(len(DILATIONS) * channels, channels, 1, rngs=rngs)
        self.balance = nnx.Param(zeros(None, (1,)))

    def __call__(self, x: Map) -> Map:
        views = [view(x) for view in self.views]
        votes = [vote(view) for vote, view in zip(self.votes, views, strict=True)]
        shares = nnx.softmax(jnp.concatenate(votes, axis=-1))
        adaptive = sum(shares[..., index, None] * view for index, view in enumerate(views))
        weight = nnx.sigmoid(self.balance[...]).astype(x.dtype)
        return weight * adaptive + (1 - weight) * self.cascade(jnp.concatenate(views, axis=-1))


class MGFGNet(Network):
    """Eight layers and a head. `cafm_after` is a layer, 0 for the input, or None for no CAFM."""

    def __init__(
        self,
        input_shape: tuple[int, ...],
        num_classes: int,
        *,
        cafm_after: Annotated[int, Field(ge=0, le=8)] | None = 7,
        rngs: nnx.Rngs,
    ) -> None:
        widths = [input_shape[-1], STEM_WIDTH]
        self.layers = nnx.List[nnx.Module](
            [ConvSiLU(widths[0], STEM_WIDTH, 6, stride=2, rngs=rngs)]
        )
        for channels, units, pool in STAGES:
            self.layers.append(ConvSiLU(widths[-1], channels, 3, stride=2, rngs=rngs))
            self.layers.append(MultiGradBlock(channels, units, pool, rngs=rngs))
            widths += [channels, channels]
        self.layers.append(ConvSiLU(widths[-1], LAST_WIDTH, 3, stride=2, rngs=rngs))
        widths.append(LAST_WIDTH)
        self.cafm_after = cafm_after
        self.cafm = None if cafm_after is None else CAFM(widths[cafm_after], rngs=rngs)
        self.widen = ConvSiLU(LAST_WIDTH, HEAD_WIDTH, 1, rngs=rngs)
        self.head = Dense(HEAD_WIDTH, num_classes, rngs=rngs)

    def __call__(self, x: Map, keys: Keys = None) -> Outputs:
        for done, layer in enumerate([*self.layers, self.widen]):
            x = layer(self.cafm(x) if self.cafm and done == self.cafm_after else x)
        embedding = x.mean((1, 2), self.head.kernel.dtype)
        return Outputs(self.head(embedding), embedding)
