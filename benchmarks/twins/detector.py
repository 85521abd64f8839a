"""The learned detector on DINOv2-S in PyTorch, up to each cell's raw values. Names match Flax's."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.twins.layers import ConvSiLU, channels_first, channels_last

WIDTH, HEADS, PATCH, EPSILON = 384, 6, 14, 1e-6


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention_norm = nn.LayerNorm(WIDTH, EPSILON)
        self.qkv, self.project = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp_norm = nn.LayerNorm(WIDTH, EPSILON)
        self.widen, self.narrow = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        heads = self.qkv(self.attention_norm(x)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*heads)
        x = x + self.project(attended.transpose(1, 2).flatten(2))
        return x + self.narrow(functional.gelu(self.widen(self.mlp_norm(x))))


class DINOv2(nn.Module):
    def __init__(self, grid: int):
        super().__init__()
        self.grid, self.embed = grid, nn.Linear(PATCH**2, WIDTH)
        self.class_token = nn.Parameter(torch.zeros(1, WIDTH))
        self.positions = nn.Parameter(torch.zeros(1 + grid**2, WIDTH))
        self.layers = nn.Sequential(*(Layer() for _ in range(12)))
        self.norm = nn.LayerNorm(WIDTH, EPSILON)

    def forward(self, x: Tensor) -> Tensor:
        patches = x.reshape(-1, self.grid, PATCH, self.grid, PATCH).transpose(2, 3)
        x = self.embed(patches.reshape(-1, self.grid**2, PATCH**2))
        x = torch.cat([self.class_token.expand(len(x), 1, -1), x], dim=1) + self.positions
        return self.norm(self.layers(x)[:, 1:]).reshape(-1, self.grid, self.grid, WIDTH)


class Head(nn.Module):
    def __init__(self, classes: int, width: int, depth: int):
        super().__init__()
        self.norm, self.narrow = nn.BatchNorm2d(WIDTH), ConvSiLU(WIDTH, width, 1)
        self.blocks = nn.ModuleList(
            ConvSiLU(width, width, 3, dilation=2 ** (index % 3)) for index in range(depth)
        )
        self.predict = nn.Linear(width, 5 + classes)

    def forward(self, maps: Tensor) -> Tensor:
        x = self.narrow(self.norm(channels_first(maps)))
        for block in self.blocks:
            x = x + block(x)
        return self.predict(channels_last(x)).flatten(1, 2)


class Detector(nn.Module):
    """Takes `[batch, side, side]` grey scenes, each standardised."""

    def __init__(self, side: int, classes: int, width: int, depth: int):
        super().__init__()
        self.backbone = nn.ModuleDict({"classifier": DINOv2(side // PATCH)})
        self.head = Head(classes, width, depth)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.backbone["classifier"](x))
