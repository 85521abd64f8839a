"""The networks of `benchmarks.plain_flax` in PyTorch.

A waveform is a map of one row, because only then can PyTorch keep it channels last.
"""

import itertools

from torch import Tensor, nn
from torch.nn import functional


class Unit(nn.Module):
    def __init__(
        self, inputs: int, outputs: int, size: tuple[int, int], stride: int = 1, groups: int = 1
    ):
        super().__init__()
        # Flax's SAME padding, for sides that the stride divides.
        totals = [max(taps - stride, 0) for taps in size]
        self.extra = [side for total in reversed(totals) for side in (0, total % 2)]
        padding = tuple(total // 2 for total in totals)
        self.conv = nn.Conv2d(inputs, outputs, size, stride, padding, groups=groups)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(functional.pad(x, self.extra) if any(self.extra) else x))


class Dense(nn.Module):
    def __init__(self, channels: int, classes: int):
        super().__init__()
        widths = list(itertools.pairwise([channels, 32, 64, 128]))
        self.first = nn.ModuleList(Unit(*pair, (3, 3)) for pair in widths)
        self.second = nn.ModuleList(Unit(width, width, (3, 3)) for _, width in widths)
        self.head = nn.Linear(128, classes)

    def forward(self, x: Tensor) -> Tensor:
        for first, second in zip(self.first, self.second, strict=True):
            x = functional.max_pool2d(second(first(x).relu_()).relu_(), 2)
        return self.head(x.mean((2, 3)))


class Separable(nn.Module):
    def __init__(self, channels: int, classes: int):
        super().__init__()
        widths = list(itertools.pairwise([32, 48, 96, 192]))
        self.stem = Unit(channels, 32, (3, 3), stride=2)
        self.depthwise = nn.ModuleList(Unit(own, own, (5, 5), groups=own) for own, _ in widths)
        self.pointwise = nn.ModuleList(Unit(*pair, (1, 1)) for pair in widths)
        self.grouped = nn.ModuleList(Unit(own, own, (3, 3), groups=4) for _, own in widths)
        self.head = nn.Linear(192, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = functional.silu(self.stem(x))
        for depthwise, pointwise, grouped in zip(
            self.depthwise, self.pointwise, self.grouped, strict=True
        ):
            x = functional.silu(pointwise(depthwise(x)))
            x = functional.avg_pool2d((x + grouped(x)).relu_(), 2)
        return self.head(x.mean((2, 3)))


class Waveform(nn.Module):
    def __init__(self, channels: int, classes: int):
        super().__init__()
        later = (Unit(*pair, (1, 3)) for pair in itertools.pairwise([64, 64, 128, 256]))
        self.units = nn.ModuleList([Unit(channels, 64, (1, 80), stride=4), *later])
        self.head = nn.Linear(256, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = x.unsqueeze(1).permute(0, 3, 1, 2)
        for unit in self.units:
            x = functional.max_pool2d(unit(x).relu_(), (1, 4))
        return self.head(x.mean((2, 3)))
