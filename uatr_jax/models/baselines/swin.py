"""The Swin transformer (Liu et al. 2021)."""

from collections.abc import Sequence
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from uatr_jax.models.baselines.stack import Map, Stack
from uatr_jax.models.layers import Dense, LayerNorm, TransformerLayer, gelu, patches
from uatr_jax.models.layers.initialisers import uniform

PATCH = 4


class Embedding(nnx.Module):
    def __init__(self, inputs: int, width: int, rngs: nnx.Rngs) -> None:
        self.project = Dense(PATCH * PATCH * inputs, width, rngs=rngs)
        self.norm = LayerNorm(width, rngs=rngs)

    def __call__(self, x: Map) -> Map:
        return self.norm(self.project(patches(x, PATCH)))


class Merging(nnx.Module):
    def __init__(self, inputs: int, rngs: nnx.Rngs) -> None:
        self.norm = LayerNorm(4 * inputs, rngs=rngs)
        self.project = Dense(4 * inputs, 2 * inputs, use_bias=False, rngs=rngs)

    def __call__(self, x: Map) -> Map:
        return self.project(self.norm(patches(x, 2)))


def _along(length: int, window: int, shifted: bool) -> tuple[np.ndarray, np.ndarray]:
    """`[windows, size]`: the places that each window holds on one axis, and their regions.

    Places in different regions are no neighbours: one has wrapped around, or is padding.
    """
    size = min(window, length)
    shift = size // 2 * (shifted and length > size)
    places = np.roll(np.arange(length + -length % size), -shift).reshape(-1, size)
    return places, (places < shift) + 2 * (places >= length)


def _pairs(rows: np.ndarray, columns: np.ndarray, scale: int) -> np.ndarray:
    """`[windows, tokens]` of `scale * row + column`."""
    joined = scale * rows[:, None, :, None] + columns[None, :, None, :]
    return joined.reshape(len(rows) * len(columns), -1)


class WindowLayer(TransformerLayer):
    """Attends within windows, with a learnt bias for each offset."""

    def __init__(self, width: int, heads: int, window: int, shifted: bool, rngs: nnx.Rngs) -> None:
        super().__init__(width, heads, 4 * width, gelu, rngs=rngs)
        self.offsets = nnx.Param(uniform(0.035)(rngs.params(), ((2 * window - 1) ** 2, heads)))
        self.window, self.shifted = window, shifted

    def _bias(self, regions: np.ndarray, size: tuple[int, int]) -> Float[Array, "windows h t t"]:
        window = self.window
        [place] = _pairs(np.arange(size[0])[None], np.arange(size[1])[None], 2 * window - 1)
        learnt = self.offsets[...][place[:, None] - place + 2 * window * (window - 1)]
        apart = regions[:, None, :, None] != regions[:, None, None, :]
        return learnt.transpose(2, 0, 1) - np.float32(100) * apart

    def mix(self, x: Map, bias: Array | None = None) -> Map:
        batch, height, width, channels = x.shape
        (rows, row_regions), (columns, column_regions) = (
            _along(length, self.window, self.shifted) for length in (height, width)
        )
        shifts, size = (int(rows[0, 0]), int(columns[0, 0])), (rows.shape[1], columns.shape[1])
        x = jnp.pad(x, [(0, 0), (0, rows.size - height), (0, columns.size - width), (0, 0)])
        x = jnp.roll(x, [-shift for shift in shifts], (1, 2))
        tiles = x.reshape(batch, *rows.shape, *columns.shape, channels).swapaxes(2, 3)
        bias = self._bias(_pairs(row_regions, column_regions, 4), size)
        tokens = tiles.reshape(-1, size[0] * size[1], channels)
        mixed = super().mix(tokens, jnp.tile(bias, (batch, 1, 1, 1)))
        x = mixed.reshape(tiles.shape).swapaxes(2, 3).reshape(x.shape)
        return jnp.roll(x, shifts, (1, 2))[:, :height, :width]


def swin_layers(
    channels: int, *, width: int, heads: int, window: int, depths: Sequence[int], rngs: nnx.Rngs
) -> list[nnx.Module]:
    """From a map to its last stage's tokens. Each stage doubles the first's `width` and `heads`."""
    layers: list[nnx.Module] = [Embedding(channels, width, rngs)]
    for stage, depth in enumerate(depths):
        if stage:
            layers.append(Merging(width, rngs))
            width, heads = 2 * width, 2 * heads
        layers += [WindowLayer(width, heads, window, bool(n % 2), rngs) for n in range(depth)]
    return [*layers, LayerNorm(width, rngs=rngs)]


class SwinT(Stack):
    depths: ClassVar[tuple[int, ...]] = (2, 2, 6, 2)

    def __init__(self, input_shape: tuple[int, ...], num_classes: int, *, rngs: nnx.Rngs) -> None:
        channels = input_shape[-1]
        layers = swin_layers(channels, width=96, heads=3, window=7, depths=self.depths, rngs=rngs)
        super().__init__(layers, 96 << len(self.depths) - 1, num_classes, 0, rngs)
