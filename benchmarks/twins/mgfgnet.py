"""MGFGNet in PyTorch. Names match the Flax network's."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.twins.layers import ConvSiLU, channels_first, channels_last


class Attention(nn.Module):
    def __init__(self, channels: int, pool: int):
        super().__init__()
        self.pool = nn.AvgPool2d(pool, ceil_mode=True)
        self.norm = nn.LayerNorm(channels)
        self.query = nn.Linear(channels, channels, bias=False)
        self.key_value = nn.Linear(channels, 2 * channels, bias=False)
        self.project = nn.Linear(channels, channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(channels_last(x))
        tiles = self.key_value(channels_last(self.pool(channels_first(x))))
        heads = (
            z.flatten(1, 2).unflatten(2, (2, -1)).transpose(1, 2)
            for z in (self.query(x), *tiles.chunk(2, -1))
        )
        attended = functional.scaled_dot_product_attention(*heads)
        return channels_first(self.project(attended.transpose(1, 2).reshape(x.shape)))


class Unit(nn.Module):
    def __init__(self, channels: int, pool: int):
        super().__init__()
        self.first, self.second = ConvSiLU(channels, channels, 3), ConvSiLU(channels, channels, 3)
        self.attention = Attention(channels, pool)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.second(self.first(x))
        return x + self.attention(x)


class MultiGrad(nn.Module):
    def __init__(self, channels: int, units: int, pool: int):
        super().__init__()
        self.split = ConvSiLU(channels, channels, 1)
        self.units = nn.ModuleList(Unit(channels // 2, pool) for _ in range(units))
        self.merge = ConvSiLU((2 + units) * channels // 2, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        flows = list(self.split(x).chunk(2, dim=1))
        for unit in self.units:
            flows.append(unit(flows[-1]))
        return self.merge(torch.cat(flows, dim=1))


class CAFM(nn.Module):
    def __init__(self, channels: int):
        super().__init__()
        self.views = nn.ModuleList(
            ConvSiLU(channels, channels, 3, groups=channels, dilation=rate) for rate in (1, 3, 5)
        )
        self.votes = nn.ModuleList(nn.Linear(channels, 1) for _ in range(3))
        self.cascade = ConvSiLU(3 * channels, channels, 1)
        self.balance = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        a, b, c = views = [view(x) for view in self.views]
        votes = [vote(channels_last(view)) for vote, view in zip(self.votes, views, strict=True)]
        p, q, r = channels_first(torch.cat(votes, dim=-1).softmax(-1)).split(1, dim=1)
        weight = self.balance.sigmoid()
        return weight * (p * a + q * b + r * c) + (1 - weight) * self.cascade(torch.cat(views, 1))


class MGFGNet(nn.Module):
    def __init__(self, num_classes: int):
        super().__init__()
        self.layers = nn.ModuleList(
            [
                ConvSiLU(3, 32, 6, 2),
                ConvSiLU(32, 64, 3, 2),
                MultiGrad(64, 1, 8),
                ConvSiLU(64, 128, 3, 2),
                MultiGrad(128, 2, 4),
                ConvSiLU(128, 224, 3, 2),
                MultiGrad(224, 4, 2),
                ConvSiLU(224, 1024, 3, 2),
            ]
        )
        self.cafm = CAFM(224)
        self.widen = ConvSiLU(1024, 1280, 1)
        self.head = nn.Linear(1280, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        for index, layer in enumerate(self.layers):
            x = layer(self.cafm(x) if index == 7 else x)
        return self.head(self.widen(x).mean((2, 3)))


def taylor_mce(logits: Tensor, labels: Tensor) -> Tensor:
    targets = (labels[:, None] == torch.arange(logits.shape[1], device=labels.device)).float()
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    miss = 1 - torch.exp(-entropy)
    return ((0.5 + 0.5 * miss**5) * entropy + 5 * miss).mean()
