"""MobileViT-XS in PyTorch, plain or improved. Names match the Flax network's."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.twins.layers import ConvNorm, ConvSiLU, channels_first, channels_last


class Gate(nn.Module):
    def __init__(self, channels: int):
        super().__init__()
        self.squeeze, self.excite = nn.Linear(channels, channels), nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        weights = self.excite(self.squeeze(x.mean((2, 3))).relu()).sigmoid()
        return x * (1 + weights)[..., None, None]  # With its shortcut, in one pass.


class Res2Net(nn.Module):
    def __init__(self, inputs: int, outputs: int):
        super().__init__()
        self.split = ConvSiLU(inputs, outputs // 2, 1)
        self.scales = nn.ModuleList(ConvSiLU(outputs // 8, outputs // 8, 3) for _ in range(3))
        self.fuse, self.gate = ConvNorm(outputs // 2, outputs, 1), Gate(outputs)

    def forward(self, x: Tensor) -> Tensor:
        first, second, third, fourth = self.split(x).chunk(4, dim=1)
        second = self.scales[0](second)
        third = self.scales[1](third + second)
        fourth = self.scales[2](fourth + third)
        return functional.silu(self.gate(self.fuse(torch.cat([first, second, third, fourth], 1))))


class MV2(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, improved: bool):
        super().__init__()
        wide = 4 * inputs
        self.expand = Res2Net(inputs, wide) if improved else ConvSiLU(inputs, wide, 1)
        self.depthwise = ConvSiLU(wide, wide, 3, stride, groups=wide)
        self.project = ConvNorm(wide, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        y = self.project(self.depthwise(self.expand(x)))
        return x + y if x.shape == y.shape else y


class Transformer(nn.Module):
    def __init__(self, width: int):
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.project = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.widen, self.narrow = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        heads = self.qkv(self.attention_norm(x)).unflatten(2, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*heads)
        x = x + self.project(attended.transpose(1, 2).flatten(2))
        return x + self.narrow(functional.silu(self.widen(self.mlp_norm(x))))


def resized(x: Tensor, size: tuple[int, ...]) -> Tensor:
    return x if x.shape[2:] == size else functional.interpolate(x, size, mode="bilinear")


class Block(nn.Module):
    def __init__(self, channels: int, width: int, depth: int, improved: bool):
        super().__init__()
        self.local = ConvSiLU(channels, channels, 3)
        self.embed = nn.Conv2d(channels, width, 1, bias=False)
        self.layers = nn.Sequential(*(Transformer(width) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)
        self.project = ConvSiLU(2 * width if improved else width, channels, 1)
        self.fuse = ConvSiLU(2 * channels, channels, 3)
        self.improved = improved

    def forward(self, x: Tensor) -> Tensor:
        embedded = self.embed(local := self.local(x))
        even = channels_last(resized(embedded, tuple(side + side % 2 for side in x.shape[2:])))
        patches = even.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).permute(0, 2, 4, 1, 3, 5)
        tokens = self.norm(self.layers(patches.flatten(3, 4).flatten(0, 2)))
        folded = tokens.reshape(patches.shape).permute(0, 3, 1, 4, 2, 5).reshape(even.shape)
        folded = resized(channels_first(folded), x.shape[2:])
        if self.improved:
            return self.fuse(torch.cat([local, self.project(torch.cat([embedded, folded], 1))], 1))
        return self.fuse(torch.cat([x, self.project(folded)], 1))


class MobileViT(nn.Module):
    def __init__(self, num_classes: int, skips: bool = True, res2net: bool = True):
        super().__init__()
        self.stem = ConvSiLU(3, 16, 3, 2)
        self.blocks = nn.Sequential(
            MV2(16, 32, 1, res2net),
            MV2(32, 48, 2, res2net),
            MV2(48, 48, 1, res2net),
            MV2(48, 48, 1, res2net),
            MV2(48, 64, 2, res2net),
            Block(64, 96, 2, skips),
            MV2(64, 80, 2, res2net),
            Block(80, 120, 4, skips),
            MV2(80, 96, 2, res2net),
            Block(96, 144, 3, skips),
        )
        self.widen, self.head = ConvSiLU(96, 384, 1), nn.Linear(384, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.widen(self.blocks(self.stem(x))).mean((2, 3)))
