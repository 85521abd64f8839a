"""BAHTNet in PyTorch, as a competent user would write it. Names match the Flax network's."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.twins.layers import ConvNorm, channels_first, channels_last


def depthwise(channels: int, height: int, width: int) -> nn.Conv2d:
    padding = (height // 2, width // 2)
    return nn.Conv2d(channels, channels, (height, width), 1, padding, groups=channels, bias=False)


def simam(x: Tensor) -> Tensor:
    deviation = (x - x.mean((2, 3), keepdim=True)) ** 2
    variance = deviation.sum((2, 3), keepdim=True) / (x.shape[2] * x.shape[3] - 1)
    return x * torch.sigmoid(deviation / (4 * (variance + 1e-4)) + 0.5)


class CBM(nn.Module):
    def __init__(self, channels: int):
        super().__init__()
        self.gate = ConvNorm(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = simam(x)
        return simam(x + x * torch.sigmoid(self.gate(x - functional.avg_pool2d(x, 3, 1, 1))))


class CPCA(nn.Module):
    def __init__(self, channels: int):
        super().__init__()
        self.squeeze = nn.Linear(channels, channels // 4)
        self.excite = nn.Linear(channels // 4, channels)
        self.local = depthwise(channels, 5, 5)
        self.rows = nn.ModuleList(depthwise(channels, 1, size) for size in (7, 11, 21))
        self.columns = nn.ModuleList(depthwise(channels, size, 1) for size in (7, 11, 21))
        self.mix = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        mean, peak = (self.excite(self.squeeze(z).relu()) for z in (x.mean((2, 3)), x.amax((2, 3))))
        x = x * torch.sigmoid(mean + peak)[..., None, None]
        spatial = local = self.local(x)
        for row, column in zip(self.rows, self.columns, strict=True):
            spatial = spatial + column(row(local))
        return x * channels_first(self.mix(channels_last(spatial)))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, groups: int):
        super().__init__()
        self.first = ConvNorm(inputs, outputs, 3, stride, groups)
        self.second = ConvNorm(outputs, outputs, 3, 1, groups)
        self.shortcut = ConvNorm(inputs, outputs, 1, stride) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu_()) + self.shortcut(x)).relu_()


class CBCARM(nn.Module):
    def __init__(self, width: int, groups: int):
        super().__init__()
        self.stem = ConvNorm(3, width, 7, 2)
        self.blocks = nn.Sequential()
        for stage in range(4):
            inputs = width << stage
            self.blocks.append(Block(inputs, 2 * inputs, 2 if stage else 1, groups))
            self.blocks.append(Block(2 * inputs, 2 * inputs, 1, groups))
        self.cbm = CBM(4 * width)
        self.cpca = CPCA(16 * width)

    def forward(self, x: Tensor) -> Tensor:
        x = functional.max_pool2d(self.stem(x), 3, 2, 1).relu()
        for index, block in enumerate(self.blocks):
            x = self.cbm(block(x)) if index == 3 else block(x)
        return self.cpca(x)


class XCA(nn.Module):
    def __init__(self, channels: int):
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.qkv = nn.Linear(channels, 3 * channels)
        self.log_temperature = nn.Parameter(torch.zeros(4, 1, 1))
        self.project = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (
            self.qkv(self.norm(x)).flatten(1, 2).unflatten(2, (3, 4, -1)).permute(2, 0, 3, 4, 1)
        )
        covariance = functional.normalize(q, dim=-1) @ functional.normalize(k, dim=-1).transpose(
            2, 3
        )
        attention = (covariance / self.log_temperature.exp()).softmax(-1)
        return self.project((attention @ v).permute(0, 3, 1, 2).reshape(x.shape))


class LPI(nn.Module):
    def __init__(self, channels: int):
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.first = depthwise(channels, 3, 3)
        self.batch_norm = nn.BatchNorm2d(channels)
        self.second = depthwise(channels, 3, 3)

    def forward(self, x: Tensor) -> Tensor:
        x = functional.gelu(self.first(channels_first(self.norm(x))))
        return channels_last(self.second(self.batch_norm(x)))


class MLP(nn.Module):
    def __init__(self, channels: int):
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.layers = nn.ModuleList(
            [nn.Linear(channels, 4 * channels), nn.Linear(4 * channels, channels)]
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.layers[1](functional.gelu(self.layers[0](self.norm(x))))


class XCATBlock(nn.Module):
    def __init__(self, channels: int):
        super().__init__()
        self.xca, self.lpi, self.mlp = XCA(channels), LPI(channels), MLP(channels)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.xca(x)
        x = x + self.lpi(x)
        return x + self.mlp(x)


class XCAT(nn.Module):
    def __init__(self, inputs: int, channels: int):
        super().__init__()
        self.embed = nn.Linear(inputs, channels)
        self.blocks = nn.Sequential(XCATBlock(channels), XCATBlock(channels))

    def forward(self, x: Tensor) -> Tensor:
        return self.blocks(self.embed(channels_last(x)))


class KANLayer(nn.Module):
    knots: Tensor

    def __init__(self, inputs: int, outputs: int):
        super().__init__()
        self.register_buffer("knots", torch.linspace(-2.2, 2.2, 12).repeat(inputs, 1))
        self.norm = nn.LayerNorm(inputs)
        self.base = nn.Parameter(torch.zeros(inputs, outputs))
        self.spline = nn.Parameter(torch.zeros(inputs, 8, outputs))

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(x)
        u, t = x[..., None], self.knots
        bases = ((u >= t[:, :-1]) & (u < t[:, 1:])).to(x.dtype)
        for k in (1, 2, 3):
            left = (u - t[:, : -k - 1]) / (t[:, k:-1] - t[:, : -k - 1])
            right = (t[:, k + 1 :] - u) / (t[:, k + 1 :] - t[:, 1:-k])
            bases = left * bases[..., :-1] + right * bases[..., 1:]
        return functional.silu(x) @ self.base + bases.flatten(1) @ self.spline.flatten(0, 1)

    def penalty(self) -> Tensor:
        strength = self.spline.abs().mean(1)
        share = strength / strength.sum()
        return strength.sum() - (share * (share + 1e-12).log()).sum()


class KAN(nn.Module):
    def __init__(self, *widths: int):
        super().__init__()
        self.layers = nn.Sequential(*(KANLayer(*pair) for pair in itertools.pairwise(widths)))

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return self.layers(x.to(self.layers[0].base.dtype))


class BAHTNet(nn.Module):
    def __init__(self, num_classes: int, width: int = 64, groups: int = 32, xcat_width: int = 256):
        super().__init__()
        self.cbcarm = CBCARM(width, groups)
        self.xcat = XCAT(16 * width, xcat_width)
        self.head = KAN(xcat_width, 64, 32, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.xcat(self.cbcarm(x)).mean((1, 2)))

    def penalty(self) -> Tensor:
        return 1e-4 * sum(layer.penalty() for layer in self.head.layers)


def objective(twin: nn.Module, x: Tensor, labels: Tensor) -> Tensor:
    logits = twin(x)
    return lmf(logits, labels, logits.new_full(logits.shape[-1:], 0.5)) + twin.penalty()


def lmf(logits: Tensor, labels: Tensor, margins: Tensor) -> Tensor:
    shifted = logits - margins * (
        labels[:, None] == torch.arange(len(margins), device=labels.device)
    )
    entropy = functional.cross_entropy(logits, labels, reduction="none")
    focal = (1 - torch.exp(-entropy)) ** 2 * entropy
    return functional.cross_entropy(30 * shifted, labels) + focal.mean()
