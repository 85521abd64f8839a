"""Which positions of a map attend to each other in a Swin layer."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

# Added to the logit of two tokens that share a window and are no neighbours.
APART = -100.0


def _pairs(rows: np.ndarray, columns: np.ndarray, scale: int) -> Int[np.ndarray, "windows tokens"]:
    """`scale * row + column`, from each axis's `[windows, size]`."""
    joined = scale * rows[:, None, :, None] + columns[None, :, None, :]
    return joined.reshape(len(rows) * len(columns), -1)


@dataclasses.dataclass(frozen=True)
class ShiftedWindows:
    """Square tiles of a map, which is first padded to whole tiles at its far edges."""

    shape: tuple[int, int]
    side: int
    shifted: bool
    """Whether they start half a tile in, and wrap around."""

    def _along(self, axis: int) -> Int[np.ndarray, "windows size"]:
        length = self.shape[axis]
        size = min(self.side, length)
        shift = size // 2 * (self.shifted and length > size)
        return np.roll(np.arange(length + -length % size), -shift).reshape(-1, size)

    @property
    def padded(self) -> tuple[int, int]:
        return self._along(0).size, self._along(1).size

    def places(self) -> Int[np.ndarray, "windows tokens"]:
        """Each token's place in the padded map, counted along its rows."""
        return _pairs(self._along(0), self._along(1), self.padded[1])

    def regions(self) -> Int[np.ndarray, "windows tokens"]:
        """Tokens in different regions are no neighbours: one has wrapped around, or is padding."""
        rows, columns = (
            (places < places[0, 0]) + 2 * (places >= length)
            for places, length in zip(map(self._along, (0, 1)), self.shape, strict=True)
        )
        return _pairs(rows, columns, 4)

    def offsets(self) -> Int[np.ndarray, "queries keys"]:
        """Numbers each of the `(2 * side - 1) ** 2` offsets that two tokens can have."""
        rows, columns = (np.arange(self._along(axis).shape[1])[None] for axis in (0, 1))
        [place] = _pairs(rows, columns, 2 * self.side - 1)
        return place[:, None] - place + 2 * self.side * (self.side - 1)

    def split(self, x: Float[Array, "b h w c"]) -> Float[Array, "all_windows tokens c"]:
        rows, columns = self._along(0), self._along(1)
        x = jnp.roll(x, (-int(rows[0, 0]), -int(columns[0, 0])), (1, 2))
        tiles = x.reshape(len(x), *rows.shape, *columns.shape, -1).swapaxes(2, 3)
        return tiles.reshape(-1, rows.shape[1] * columns.shape[1], x.shape[3])

    def join(self, tokens: Float[Array, "all_windows tokens c"]) -> Float[Array, "b h w c"]:
        rows, columns, channels = self._along(0), self._along(1), tokens.shape[2]
        tiles = tokens.reshape(
            -1, len(rows), len(columns), rows.shape[1], columns.shape[1], channels
        )
        x = tiles.swapaxes(2, 3).reshape(-1, *self.padded, channels)
        return jnp.roll(x, (int(rows[0, 0]), int(columns[0, 0])), (1, 2))
