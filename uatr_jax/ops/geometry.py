"""Where the taps of a convolution or a pool fall, on `[batch, height, width, channels]` maps."""

import dataclasses
import math
from typing import Self

MOST_TAPS = 256

Pair = tuple[int, int]
UNPADDED = ((0, 0), (0, 0))


@dataclasses.dataclass(frozen=True)
class Geometry:
    size: Pair
    strides: Pair = (1, 1)
    padding: tuple[Pair, Pair] = UNPADDED
    """Before and after, for each axis."""
    dilations: Pair = (1, 1)
    groups: int = 1

    @classmethod
    def centred(cls, size: Pair, stride: int = 1, dilation: int = 1, groups: int = 1) -> Self:
        """Padded equally on both sides, as PyTorch's networks are."""
        down, across = (dilation * (taps - 1) // 2 for taps in size)
        padding = (down, down), (across, across)
        return cls(size, (stride, stride), padding, (dilation, dilation), groups)

    @classmethod
    def tiles(cls, size: Pair) -> Self:
        """Windows that lie side by side."""
        return cls(size, size)

    @property
    def reach(self) -> list[int]:
        """Distance from the first tap to the last, along each axis."""
        return [step * (taps - 1) for step, taps in zip(self.dilations, self.size, strict=True)]

    @property
    def padded(self) -> bool:
        return self.padding != UNPADDED

    def unpadded(self) -> Self:
        return dataclasses.replace(self, padding=UNPADDED)

    def covers(self, shape: tuple[int, ...]) -> bool:
        """Whether an input of this shape gives an output, and the padding crops none of it."""
        return (
            len(shape) == 4
            and min(*self.size, *self.strides, *self.dilations, self.groups, *shape) > 0
            and min(*self.padding[0], *self.padding[1]) >= 0
            and min(self.outputs(shape)) > 0
        )

    def describes(self, shape: tuple[int, ...], kernel: tuple[int, ...]) -> bool:
        """Whether an input and a kernel of these shapes make this convolution."""
        return (
            self.covers(shape)
            and len(kernel) == 4
            and kernel[:2] == self.size
            and kernel[2] * self.groups == shape[3]
            and kernel[3] > 0
            and kernel[3] % self.groups == 0
        )

    def fits_kernels(self, shape: tuple[int, ...]) -> bool:
        """Their tables have room for so many taps, and 32-bit offsets within an image."""
        return math.prod(self.size) <= MOST_TAPS and math.prod(shape[1:]) < 2**26

    def _travel(self, shape: tuple[int, ...]) -> list[tuple[int, int]]:
        """The strides that a window takes along each axis, and the distance that is left over."""
        axes = zip(shape[1:3], self.reach, self.padding, self.strides, strict=True)
        return [
            divmod(length + sum(padding) - reach - 1, stride)
            for length, reach, padding, stride in axes
        ]

    def outputs(self, shape: tuple[int, ...]) -> list[int]:
        return [strides + 1 for strides, _ in self._travel(shape)]

    def unread(self, shape: tuple[int, ...]) -> list[int]:
        """Rows and columns at the end of the padded input that the stride never reaches."""
        return [left for _, left in self._travel(shape)]
