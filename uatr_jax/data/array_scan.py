"""Passes over an array, a block at a time: what its rows hold, and which of them are twins."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from uatr_jax.config.data import Medium
from uatr_jax.data.dataset import Rows
from uatr_jax.duplicates import exact, looks, soundprints
from uatr_jax.duplicates.search import ImageSearch, Search, SoundSearch
from uatr_jax.errors import UatrError
from uatr_jax.io import audio, images
from uatr_jax.process.console import progress
from uatr_jax.process.threads import map_ahead

Result = TypeVar("Result")

BLOCK_VALUES, MOST_BLOCK_ROWS = 1 << 19, 256
# Anything smaller has too little detail for its look-alikes, or even its flips, to be copies.
SMALLEST_IMAGE, SMALLEST_MAP = 16, 8


class Table(NamedTuple):
    """The user's array, which is never copied whole."""

    array: np.ndarray
    sample_rate: int | None

    def values(self, rows: Rows | slice | int) -> np.ndarray:
        taken = self.array[rows]
        with np.errstate(over="ignore"):  # `check` refuses what overflows.
            taken = audio.to_full_scale(taken) if self.sample_rate else taken
            return np.ascontiguousarray(taken, np.float32)

    def picture(self, row: int) -> images.Picture:
        return images.picture_of(images.image_of(self.array[row]), Path(f"row {row}"))

    def by_block(self, title: str, work: Callable[[range], Result]) -> list[Result]:
        size = np.clip(BLOCK_VALUES // self.array[0].size, 1, MOST_BLOCK_ROWS)
        rows = range(len(self.array))
        blocks = [rows[start : start + size] for start in rows[::size]]
        return list(progress(title, map_ahead(work, blocks), total=len(blocks), unit="block"))


class Checked(NamedTuple):
    digests: list[str]
    levels_db: np.ndarray
    medium: Medium
    """As far as the values tell."""


def check(table: Table) -> Checked:
    """Reads every value, so that whatever is wrong shows now."""
    shape = table.array.shape[1:]
    image_shaped = images.is_image_shape(shape) and min(shape[:2]) >= SMALLEST_IMAGE

    def of_block(rows: range) -> tuple[list[str], np.ndarray, bool]:
        values = table.values(rows).reshape(len(rows), -1)
        low, high = values.min(1), values.max(1)
        for row in np.flatnonzero(~(np.maximum(-low, high) < audio.LOUDEST)):
            raise UatrError(
                f"Row {rows[row]} of inputs holds NaN, an infinity or a value beyond "
                f"{audio.LOUDEST:.0e}. Leave out such rows, or fill them in."
            )
        pixels = image_shaped and low.min() >= 0
        if pixels and high.max() > 1 and table.array.dtype.kind != "u":
            pixels = high.max() <= 255 and (values == values.round()).all()
        return list(map(exact.digest, values)), 10 * np.log10(values.var(1) + 1e-20), bool(pixels)

    digests, levels_db, pixels = zip(*table.by_block("Checking", of_block), strict=True)
    medium: Medium = "audio" if table.sample_rate else "image" if all(pixels) else "features"
    return Checked([one for block in digests for one in block], np.hstack(levels_db), medium)


def search_waveforms(
    table: Table, labels: Sequence[str], identified: Sequence[bool], digests: Sequence[str]
) -> Search:
    def of_block(rows: range) -> tuple[list[str], np.ndarray]:
        assert table.sample_rate
        waves = table.values(rows)
        prints = [soundprints.take([wave], table.sample_rate) for wave in waves]
        return prints, exact.anchors(waves, rows.start)

    prints, anchors = zip(*table.by_block("Searching", of_block), strict=True)
    overlaps = exact.overlaps(np.concatenate(anchors), table.values)
    texts, names = [one for block in prints for one in block], list(map(str, range(len(labels))))
    return SoundSearch(texts, names, labels, identified, digests, overlaps)


def search_images(table: Table, labels: Sequence[str], digests: Sequence[str]) -> Search:
    def of_block(rows: range) -> list[str]:
        return [looks.take(table.picture(row)) for row in rows]

    texts = [one for block in table.by_block("Searching", of_block) for one in block]
    return ImageSearch(texts, labels, [table.array.shape, table.array.dtype.name, digests])


def search_features(table: Table) -> Search:
    shape = table.array.shape
    if len(shape) < 3 or min(shape[1:3]) < SMALLEST_MAP:
        return Search(shape[0])
    keys = table.by_block("Searching", lambda rows: exact.orderless_keys(table.values(rows)))
    return Search(shape[0], exact.flipped(np.concatenate(keys), table.values))
