"""Three networks as a researcher would write them in Flax, with no thought of our kernels."""

import itertools

from flax import nnx
from jax import Array

Shape = tuple[int, ...]


class Unit(nnx.Module):
    """A convolution with Flax's defaults, so with a bias and `SAME` padding, and BatchNorm."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: Shape,
        rngs: nnx.Rngs,
        stride: int = 1,
        groups: int = 1,
    ) -> None:
        self.conv = nnx.Conv(inputs, outputs, size, stride, feature_group_count=groups, rngs=rngs)
        self.norm = nnx.BatchNorm(outputs, momentum=0.9, rngs=rngs)

    def __call__(self, x: Array) -> Array:
        return self.norm(self.conv(x))


class Dense(nnx.Module):
    """Pairs of 3x3 convolutions with a pool after each, as in PANNs' CNN10."""

    def __init__(self, input_shape: Shape, num_classes: int, *, rngs: nnx.Rngs) -> None:
        widths = list(itertools.pairwise([input_shape[-1], 32, 64, 128]))
        self.first = nnx.List([Unit(*pair, (3, 3), rngs) for pair in widths])
        self.second = nnx.List([Unit(width, width, (3, 3), rngs) for _, width in widths])
        self.head = nnx.Linear(128, num_classes, rngs=rngs)

    def __call__(self, x: Array) -> Array:
        for first, second in zip(self.first, self.second, strict=True):
            x = nnx.relu(second(nnx.relu(first(x))))
            x = nnx.max_pool(x, (2, 2), (2, 2))
        return self.head(x.mean((1, 2)))


class Separable(nnx.Module):
    """Blocks of a depthwise, a 1x1 and a grouped convolution, with average pools."""

    def __init__(self, input_shape: Shape, num_classes: int, *, rngs: nnx.Rngs) -> None:
        widths = list(itertools.pairwise([32, 48, 96, 192]))
        self.stem = Unit(input_shape[-1], 32, (3, 3), rngs, stride=2)
        self.depthwise = nnx.List([Unit(own, own, (5, 5), rngs, groups=own) for own, _ in widths])
        self.pointwise = nnx.List([Unit(*pair, (1, 1), rngs) for pair in widths])
        self.grouped = nnx.List([Unit(own, own, (3, 3), rngs, groups=4) for _, own in widths])
        self.head = nnx.Linear(192, num_classes, rngs=rngs)

    def __call__(self, x: Array) -> Array:
        x = nnx.silu(self.stem(x))
        for depthwise, pointwise, grouped in zip(
            self.depthwise, self.pointwise, self.grouped, strict=True
        ):
            x = nnx.silu(pointwise(depthwise(x)))
            x = nnx.avg_pool(nnx.relu(x + grouped(x)), (2, 2), (2, 2))
        return self.head(x.mean((1, 2)))


class Waveform(nnx.Module):
    """A long strided filter over raw samples, then short ones, as in Dai and others' M5."""

    def __init__(self, input_shape: Shape, num_classes: int, *, rngs: nnx.Rngs) -> None:
        later = [Unit(*pair, (3,), rngs) for pair in itertools.pairwise([64, 64, 128, 256])]
        self.units = nnx.List([Unit(input_shape[-1], 64, (80,), rngs, stride=4), *later])
        self.head = nnx.Linear(256, num_classes, rngs=rngs)

    def __call__(self, x: Array) -> Array:
        for unit in self.units:
            x = nnx.max_pool(nnx.relu(unit(x)), (4,), (4,))
        return self.head(x.mean(1))
