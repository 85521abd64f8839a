"""Pascal VOC and YOLO box files, and the images that they belong to."""

import collections
import dataclasses
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import yaml

from tfds_builders import layouts
from tfds_builders.catalog import Annotation, Catalog, Recording
from uatr_jax.errors import FileError, UatrError
from uatr_jax.io import tables
from uatr_jax.io.discovery import is_image
from uatr_jax.io.images import Picture
from uatr_jax.io.tables import Spellings

NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "labels.txt", "_darknet.labels")
MASK_FOLDERS = {"masks", "segmentationclass", "segmentationobject"}
_UNLABELLED = "without a box file"
# Tools round, and count pixels from 0 or from 1.
OVERHANG_PIXELS, OVERHANG_SHARE = 1.0, 0.002
# For each EXIF orientation that swaps the sides: whether x, then y, of the upright image run back.
_QUARTER_TURNS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}


def _number(path: Path, text: str | None, what: str) -> float:
    try:
        value = float((text or "").replace(",", "."))  # A decimal comma, in some locales.
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise FileError(path, f"{what} is {(text or '').strip()[:20]!r}, not a number")
    return value


def read_voc(path: Path, literal: bool = False) -> Annotation:
    """Takes `xmin, ymin, xmax, ymax`, or Marine Debris's `x, y, w, h`.

    As in VOC's devkit, corners are pixels counted from 1, and a `difficult` object is no target.
    With `literal`, corners are edges counted from 0, and every object is a target.
    """
    try:
        root = ElementTree.fromstring(path.read_bytes().lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise FileError(path, f"not well-formed UTF-8 XML ({error})") from None
    if root.tag != "annotation":
        raise FileError(path, f"not Pascal VOC: it starts with <{root.tag}>, not <annotation>")
    labels, boxes, difficult = [], [], []
    for number, target in enumerate(root.findall("object"), 1):
        if not (name := tables.tidy(target.findtext("name", ""))):
            raise FileError(path, f"object {number} has no <name>")
        sized = target.find("bndbox/w") is not None
        left, top, third, fourth = (
            _number(path, target.findtext(f"bndbox/{key}"), f"<{key}> of object {number}")
            for key in (("x", "y", "w", "h") if sized else ("xmin", "ymin", "xmax", "ymax"))
        )
        if sized:
            third, fourth = left + third, top + fourth
        elif not literal:  # Some tools write 0 for the image's edge.
            left, top = (max(corner - 1, min(corner, 0.0)) for corner in (left, top))
        if not literal and target.findtext("difficult", "").strip().lower() in ("1", "true"):
            difficult.append((left, top, third, fourth))
        else:
            labels.append(name)
            boxes.append((left, top, third, fourth))
    width, height = (
        _number(path, root.findtext(f"size/{key}", "").strip() or "0", f"<{key}>")
        for key in ("width", "height")
    )
    size = (width, height) if width and height else None
    return Annotation(tuple(labels), tuple(boxes), size, difficult=tuple(difficult))


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise FileError(path, "not UTF-8 text") from None


def read_yolo(path: Path, names: dict[int, str] | None) -> Annotation:
    labels, boxes = [], []
    for line, text in enumerate(_text(path).splitlines(), 1):
        if not (cells := text.split()):
            continue
        if len(cells) > 6:
            raise FileError(
                path,
                f"line {line} is a polygon, an oriented box or a pose; only upright boxes, "
                "'class x y width height', are read",
            )
        if len(cells) != 5:
            raise FileError(path, f"line {line} is not YOLO's 'class x y width height'")
        kind, x, y, width, height = (
            _number(path, cell, f"a value on line {line}") for cell in cells
        )
        if kind % 1 or kind < 0 or (names is not None and kind not in names):
            raise FileError(
                path, f"line {line} has class {cells[0]}, which is not in the list of names"
            )
        labels.append(names[int(kind)] if names else str(int(kind)))
        boxes.append((x - width / 2, y - height / 2, x + width / 2, y + height / 2))
    return Annotation(tuple(labels), tuple(boxes), relative=True)


def _read_names(path: Path) -> dict[int, str] | None:
    if path.name.lower() in NAME_LISTS:
        return dict(enumerate(map(tables.tidy, _text(path).strip().splitlines())))
    try:  # The base loader leaves a class called `no` or `007` as it was typed.
        settings = yaml.load(_text(path), yaml.BaseLoader)
        names = settings.get("names") if isinstance(settings, dict) else None
        if not isinstance(names, list | dict):
            return None
        listed = names.items() if isinstance(names, dict) else enumerate(names)
        return {int(number): tables.tidy(name) for number, name in listed}
    except (yaml.YAMLError, ValueError, TypeError) as error:
        raise FileError(path, f"cannot be read as YOLO's settings ({str(error)[:80]})") from None


def _nearest(file: Path, candidates: Iterable[Path]) -> list[Path]:
    """Those that share the most folder names with `file`, such as `val`, and add the fewest."""
    own = set(file.parts[:-1])
    ranked = collections.defaultdict(list)
    for other in candidates:
        folders = set(other.parts[:-1])
        ranked[len(own & folders), -len(folders - own), other.suffix.lower() == ".xml"].append(
            other
        )
    return ranked[max(ranked)] if ranked else []


def _stem(file: Path) -> str:
    return tables.path_key(file.stem).casefold()


def _refuse_unlabelled(catalog: Catalog) -> None:
    """In Ultralytics' layout they are empty scenes, which a detector would silently go without."""
    unlabelled = catalog.left_out[_UNLABELLED]
    cause = "no label file; if it shows no target, as Ultralytics assumes, give it an empty one"
    catalog.faults |= {name: cause for name in unlabelled if "images" in Path(name).parts}
    unlabelled[:] = [name for name in unlabelled if name not in catalog.faults]


def _note_parts(catalog: Catalog) -> None:
    folders = {name for one in catalog.recordings for name in Path(one.source).parts[:-1]}
    if len(parts := sorted(filter(layouts.is_part, folders))) > 1:
        catalog.notes.append(
            f"The folders {', '.join(parts)} do not decide the split. To keep theirs, give "
            "data.split a CSV file of source and part"
        )


def annotated_images(
    root: Path, found: Sequence[Path], scenes: bool = False, literal: bool = False
) -> Catalog | None:
    """The images among `found` with their boxes, or None if none has a box file of its name."""
    images = [
        file for file in found if is_image(file) and file.parent.name.lower() not in MASK_FOLDERS
    ]
    box_files = collections.defaultdict(list)
    for file in found:
        if file.suffix.lower() in (".xml", ".txt") and file.name.lower() not in NAME_LISTS:
            box_files[_stem(file)].append(file)
    if not any(_stem(image) in box_files for image in images):
        return None
    lists = {
        file: names
        for file in found
        if file.name.lower() in NAME_LISTS or file.suffix.lower() in (".yaml", ".yml")
        if (names := _read_names(root / file))
    }
    # An image cannot take the box file of a namesake in another folder.
    namesakes = collections.defaultdict(list)
    for image in images:
        namesakes[_stem(image)].append(image)

    catalog, spellings = Catalog(root, "scene", "image", literal=literal), Spellings()
    for image in images:
        source = image.as_posix()
        mine = [
            file
            for file in _nearest(image, box_files.get(_stem(image), ()))
            if image in _nearest(file, namesakes[_stem(image)])
        ]
        if not mine:
            catalog.left_out[_UNLABELLED].append(source)
            continue
        try:
            annotation = _read(root, mine, lists, literal)
        except FileError as error:
            catalog.faults[error.path.relative_to(root).as_posix()] = error.cause
            continue
        if annotation.difficult:
            catalog.left_out["boxes marked difficult"] += [source] * len(annotation.difficult)
        labels = tuple(map(spellings.of, annotation.labels))
        catalog.recordings.append(
            Recording(source, "", annotation=dataclasses.replace(annotation, labels=labels))
        )
    for stem in box_files.keys() - namesakes.keys():
        strays = [file.as_posix() for file in box_files[stem] if file.suffix.lower() == ".xml"]
        catalog.left_out["box files without an image"] += strays
    ultralytics = any("labels" in file.parts and file.suffix == ".txt" for file in found)
    if scenes and ultralytics and not literal:
        _refuse_unlabelled(catalog)
    _note_parts(catalog)
    return catalog


def _read(
    root: Path, files: list[Path], lists: dict[Path, dict[int, str]], literal: bool
) -> Annotation:
    file, *rivals = files
    if rivals:
        raise FileError(root / file, f"{rivals[0].as_posix()} could belong to the same image")
    try:
        if file.suffix.lower() == ".xml":
            return read_voc(root / file, literal)
        nearest = _nearest(file, lists)
        if any(lists[other] != lists[nearest[0]] for other in nearest):
            raise UatrError(f"{root / nearest[0]} and {nearest[-1]} name the classes differently.")
        return read_yolo(root / file, lists[nearest[0]] if nearest else None)
    except OSError as error:
        raise FileError(root / file, error.strerror or str(error)) from None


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
