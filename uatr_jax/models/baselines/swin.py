"""The Swin transformer (Liu et al. 2021)."""

from collections.abc import Sequence
from typing import ClassVar

import jax.numpy as jnp
from flax import nnx

from uatr_jax.models.baselines.stack import Map, Stack
from uatr_jax.models.layers import Dense, LayerNorm, TransformerLayer, gelu, patches
from uatr_jax.models.layers.initialisers import uniform
from uatr_jax.ops.attention import attend_in_windows
from uatr_jax.ops.shifted_windows import ShiftedWindows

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


class WindowLayer(TransformerLayer):
    """Attends within windows, with a learnt bias for each offset."""

    def __init__(self, width: int, heads: int, window: int, shifted: bool, rngs: nnx.Rngs) -> None:
        super().__init__(width, heads, 4 * width, gelu, rngs=rngs)
        self.offsets = nnx.Param(uniform(0.035)(rngs.params(), ((2 * window - 1) ** 2, heads)))
        self.window, self.shifted = window, shifted

    def mix(self, x: Map) -> Map:
        _, height, width, _ = x.shape
        windows = ShiftedWindows((height, width), self.window, self.shifted)
        rows, columns = windows.padded
        x = jnp.pad(x, [(0, 0), (0, rows - height), (0, columns - width), (0, 0)])
        bias = self.offsets[...][windows.offsets()].transpose(2, 0, 1)
        return self.project(attend_in_windows(windows, self.qkv(x), bias)[:, :height, :width])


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
