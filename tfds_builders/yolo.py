"""YOLO's text file of an image's boxes, and the files that name its classes."""

import math
from pathlib import Path
from typing import Any

import yaml

from tfds_builders.annotations import read_number
from tfds_builders.catalog import Annotation
from uatr_jax.errors import FileError
from uatr_jax.io import tables

NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "labels.txt", "_darknet.labels")
# The share of the image by which a corner may overhang. A pose's visibility of 2 lies beyond it.
_MOST_OVERHANG = 0.5

Names = dict[int, str]


def is_yaml(file: Path) -> bool:
    return file.suffix.lower() in (".yaml", ".yml")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise FileError(path, "not UTF-8 text") from None
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from None


def _bad_settings(path: Path, error: Exception) -> FileError:
    return FileError(path, f"cannot be read as YOLO's settings ({str(error)[:80]})")


def read_settings(path: Path) -> dict[str, Any]:
    """What a YAML file holds, or a list of classes as its `names`. Every value is text."""
    if path.name.lower() in NAME_LISTS:
        return {"names": read_text(path).strip().splitlines()}
    try:  # The base loader leaves a class called `no` or `007` as it was typed.
        settings = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise _bad_settings(path, error) from None
    return settings if isinstance(settings, dict) else {}


def class_names(path: Path, settings: dict[str, Any]) -> Names | None:
    names = settings.get("names")
    if not isinstance(names, list | dict):
        return None
    listed = names.items() if isinstance(names, dict) else enumerate(names)
    try:
        return {int(number): tables.tidy(name) for number, name in listed} or None
    except (ValueError, TypeError) as error:
        raise _bad_settings(path, error) from None


def keypoint_values(path: Path, settings: dict[str, Any]) -> int:
    """How many numbers follow each box in a set of poses; in any other set, 0."""
    if not (shape := settings.get("kpt_shape")):
        return 0
    if not isinstance(shape, list) or not all(isinstance(n, str) and n.isdecimal() for n in shape):
        raise FileError(path, "kpt_shape is not a list of whole numbers, such as [17, 3]")
    return math.prod(map(int, shape))


def _is_outline(path: Path, line: int, cells: int, keypoints: int, literal: bool) -> bool:
    if cells == 5 or (keypoints and cells == 5 + keypoints):
        return False
    if cells > 6 and cells % 2 and not keypoints and not literal:
        return True
    others = ", a polygon, or a pose that has its kpt_shape in a YAML file"
    if literal:
        others = ", which alone data.literal reads"
    elif keypoints:
        others = f" and the {keypoints} values of its kpt_shape"
    raise FileError(path, f"line {line} is not YOLO's 'class x y width height'{others}")


def read_yolo(
    path: Path, names: Names | None, keypoints: int = 0, literal: bool = False
) -> Annotation:
    """Takes boxes, poses with so many `keypoint_values`, polygons and oriented boxes.

    The last two become the upright box around them. With `literal` they are refused.
    """
    labels, boxes, outlined = [], [], False
    for line, text in enumerate(read_text(path).splitlines(), 1):
        if not (cells := text.split()):
            continue
        outline = _is_outline(path, line, len(cells), keypoints, literal)
        used = cells if outline else cells[:5]
        kind, *values = (read_number(path, cell, f"a value on line {line}") for cell in used)
        if kind % 1 or kind < 0 or (names is not None and kind not in names):
            raise FileError(
                path, f"line {line} has class {cells[0]}, which is not in the list of names"
            )
        labels.append(names[int(kind)] if names else str(int(kind)))
        if not labels[-1] and not literal:
            raise FileError(path, f"line {line} has class {cells[0]}, whose name is blank")
        if not outline:
            x, y, width, height = values
            boxes.append((x - width / 2, y - height / 2, x + width / 2, y + height / 2))
            continue
        if min(values) < -_MOST_OVERHANG or max(values) > 1 + _MOST_OVERHANG:
            raise FileError(
                path,
                f"line {line} is not a polygon in shares of the image's sides; if it is a pose, "
                "give its kpt_shape in a YAML file",
            )
        xs, ys, outlined = values[::2], values[1::2], True
        boxes.append((min(xs), min(ys), max(xs), max(ys)))
    return Annotation(tuple(labels), tuple(boxes), relative=True, outlined=outlined)
