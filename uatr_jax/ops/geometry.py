"""Where a convolution's taps fall."""

import dataclasses
import math
from typing import Self

MOST_TAPS = 64


@dataclasses.dataclass(frozen=True)
class Geometry:
    size: tuple[int, int]
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    padded: bool = True

    @classmethod
    def tiles(cls, size: int, shape: tuple[int, ...]) -> Self:
        """Squares that do not overlap. An axis of length 1 stays as it is."""
        _, height, width, _ = shape
        return cls((size if height > 1 else 1, size if width > 1 else 1), size, padded=False)

    @property
    def reach(self) -> list[int]:
        """Distance from the first tap to the last, along each axis."""
        return [self.dilation * (taps - 1) for taps in self.size]

    @property
    def padding(self) -> list[tuple[int, int]]:
        return [(self.padded * reach // 2,) * 2 for reach in self.reach]

    def describes(self, shape: tuple[int, ...], kernel: tuple[int, ...]) -> bool:
        """Whether an input and a kernel of these shapes make this convolution, and an output."""
        return (
            len(shape) == len(kernel) == 4
            and all(n > 0 for n in (self.stride, self.dilation, self.groups, *shape, *kernel))
            and kernel[:2] == self.size
            and kernel[2] * self.groups == shape[3]
            and kernel[3] % self.groups == 0
            and min(self.outputs(shape)) > 0
        )

    def fits_kernels(self, shape: tuple[int, ...]) -> bool:
        """Their tables have room for so many taps, and 32-bit offsets within an image."""
        return math.prod(self.size) <= MOST_TAPS and math.prod(shape[1:]) < 2**26

    def unpadded(self) -> Self:
        return dataclasses.replace(self, padded=False)

    def _travel(self, shape: tuple[int, ...]) -> list[int]:
        axes = zip(shape[1:3], self.reach, self.padding, strict=True)
        return [length + sum(padding) - reach - 1 for length, reach, padding in axes]

    def outputs(self, shape: tuple[int, ...]) -> list[int]:
        return [travel // self.stride + 1 for travel in self._travel(shape)]

    def unread(self, shape: tuple[int, ...]) -> list[int]:
        """Rows and columns at the end of the padded input that the stride never reaches."""
        return [travel % self.stride for travel in self._travel(shape)]
