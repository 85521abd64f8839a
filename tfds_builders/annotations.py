"""What the formats of boxes share: listing scenes, and placing boxes on their image."""

import math
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from tfds_builders.catalog import Annotation, Catalog, Recording, first_few
from uatr_jax.errors import FileError
from uatr_jax.io.images import Picture
from uatr_jax.io.tables import Spellings

# Tools round, and count pixels from 0 or from 1.
OVERHANG_PIXELS, OVERHANG_SHARE = 1.0, 0.002
# For each EXIF orientation that swaps the sides: whether x, then y, of the upright image run back.
_QUARTER_TURNS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}


def read_number(path: Path, text: str | None, what: str) -> float:
    try:
        value = float((text or "").replace(",", "."))  # A decimal comma, in some locales.
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise FileError(path, f"{what} is {(text or '').strip()[:20]!r}, not a number")
    return value


def add_scene(catalog: Catalog, source: str, annotation: Annotation) -> None:
    if annotation.difficult:
        catalog.left_out["boxes marked difficult"] += [source] * len(annotation.difficult)
    catalog.recordings.append(Recording(source, "", annotation=annotation))


def add_scenes(
    catalog: Catalog,
    box_files: Mapping[Path, Sequence[Path]],
    read: Callable[..., Annotation],
    empty: Collection[Path],
) -> None:
    """Adds each image with what `read` makes of its box files. The `empty` need none."""
    for image, files in box_files.items():
        if not files and image not in empty:
            catalog.left_out["without a box file"].append(image.as_posix())
            continue
        try:
            add_scene(catalog, image.as_posix(), read(*files) if files else Annotation((), ()))
        except FileError as error:
            catalog.faults[Path(os.path.relpath(error.path, catalog.root)).as_posix()] = error.cause
    catalog.relabel(Spellings().of)
    if empty:
        catalog.notes.append(
            "Without a label file, so taken to show no target, as Ultralytics does "
            f"({len(empty):,}): {first_few(sorted(image.as_posix() for image in empty))}"
        )


def place_boxes(path: Path, annotation: Annotation, picture: Picture) -> list[list[float]]:
    """The targets in pixels of the upright image. Refuses any box that does not lie on it."""
    width, height = picture.size
    sides = np.array([width, height] * 2)
    drawn = annotation.boxes + annotation.difficult
    boxes = np.reshape(drawn, (-1, 4)) * (sides if annotation.relative else 1.0)
    if annotation.size not in (None, (width, height)):
        if picture.orientation not in _QUARTER_TURNS or annotation.size != (height, width):
            size = "x".join(f"{side:g}" for side in annotation.size or ())
            raise FileError(path, f"it is {width}x{height}, but its boxes were drawn on {size}")
        boxes = boxes[:, [1, 0, 3, 2]]  # Drawn by a tool that ignored the EXIF orientation.
        backwards = _QUARTER_TURNS[picture.orientation] * 2
        boxes = np.where(backwards, sides - boxes[:, [2, 3, 0, 1]], boxes)
    slack, inside = OVERHANG_PIXELS + OVERHANG_SHARE * sides, boxes.clip(0, sides)
    for number, (box, clipped) in enumerate(zip(boxes, inside, strict=True), 1):
        named = f"box {number} ({', '.join(f'{edge:.0f}' for edge in box)})"
        centre = (box[:2] + box[2:]) / 2
        excused = annotation.outlined and (centre == centre.clip(0, picture.size)).all()
        if (np.abs(box - clipped) > slack).any() and not excused:
            raise FileError(path, f"{named} reaches outside the {width}x{height} image")
        if (clipped[2:] <= clipped[:2]).any():
            raise FileError(path, f"{named} has no area")
    return inside[: len(annotation.boxes)].round(2).tolist()
