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

    @property
    def reach(self) -> list[int]:
        """Distance from the first tap to the last, along each axis."""
        return [self.dilation * (taps - 1) for taps in self.size]

    @property
    def padding(self) -> list[tuple[int, int]]:
        return [(self.padded * reach // 2,) * 2 for reach in self.reach]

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
