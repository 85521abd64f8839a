"""Ultralytics' layout of `images` beside `labels`, and the YAML file that lists a set's parts."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfds_builders import layouts, yolo
from tfds_builders.annotations import add_scenes
from tfds_builders.catalog import Annotation, Catalog, require_files
from tfds_builders.listing import as_on_disk
from uatr_jax.errors import UatrError
from uatr_jax.io import tables
from uatr_jax.io.discovery import is_image, walk

PARTS = ("train", "val", "validation", "test")
_NOTHING = ("", "~", "null", "None")


def _images_folder(image: Path) -> Path | None:
    return next((folder for folder in image.parents if folder.name.lower() == "images"), None)


def _part_folder(image: Path) -> Path | None:
    """Such as `images/val` or `val/images`."""
    if folder := _images_folder(image):
        first = image.relative_to(folder).parts[0]
        return folder / first if layouts.is_part(first) else folder
    return None


def empty_scenes(box_files: Mapping[Path, Sequence[Path]]) -> set[Path]:
    """The images in this layout that lack a label file.

    A part without any label file, as a test set often is, is not known to be empty.
    """
    labelled = set()
    for image, files in box_files.items():
        if any(file.suffix == ".txt" and "labels" in map(str.lower, file.parts) for file in files):
            labelled |= {_images_folder(image), _part_folder(image)} - {None}
    return {
        image for image, files in box_files.items() if not files and _part_folder(image) in labelled
    }


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (links stay)


def _locate(typed: str, bases: Sequence[Path]) -> Path | None:
    """Where a path leads or else, as for Roboflow's or another machine's, where its end does."""
    parts = Path(tables.path_key(typed.strip())).parts
    for start in range(max(len(parts), 1)):
        for base in bases:
            if os.path.exists(path := _absolute(base.joinpath(*parts[start:]))):  # noqa: PTH110 (never raises)
                return path
    return None


def _bases(file: Path, settings: Mapping[str, Any]) -> list[Path]:
    """What its paths may start from. Ultralytics keeps sets in a folder called `datasets`."""
    typed = tables.path_key(next(iter(_entries(file, settings, "path")), ""))
    starts = (file.parent, file.parent / "datasets", file.parent.parent / "datasets")
    named = [_absolute(start / os.path.expanduser(typed)) for start in starts]  # noqa: PTH111 (never raises)
    return [*filter(os.path.isdir, named if typed != "." else ()), file.parent]


def _entries(file: Path, settings: Mapping[str, Any], key: str) -> list[str]:
    given = settings.get(key, "")
    entries = given if isinstance(given, list) else [given]
    if not all(isinstance(entry, str) for entry in entries):
        raise UatrError(f"{file}: {key} must be a path or a list of paths.")
    return [entry for entry in entries if entry not in _NOTHING]


def _images_in(place: Path, bases: Sequence[Path], missing: list[str]) -> Iterator[Path]:
    """Those below a folder, or those that a text file lists."""
    if place.is_dir():
        yield from (place / file for file in layouts.scenes_among(walk(place)))
    elif is_image(place):
        yield place
    else:
        for line in filter(str.strip, yolo.read_text(place).splitlines()):
            if (image := _locate(line, [place.parent, *bases])) and is_image(image):
                yield image
            else:
                missing.append(line.strip())


def _label_files(root: Path, image: Path) -> list[Path]:
    """The one at the image's place in `labels`, or else beside it."""
    places = [image]
    if folder := _images_folder(image):
        places.insert(0, folder.with_name("labels") / image.relative_to(folder))
    files = (root / as_on_disk(root, str(place.with_suffix(".txt"))) for place in places)
    return [file for file in files if file.is_file()][:1]


def from_yaml(file: Path, literal: bool) -> Catalog:
    """The images of all the parts that it lists. Its `download` is never run or fetched."""
    file = _absolute(file)
    settings = yolo.read_settings(file)
    bases, missing = _bases(file, settings), list[str]()
    parts: dict[str, list[Path]] = {}
    for part in PARTS:
        for entry in _entries(file, settings, part):
            if place := _locate(entry, bases):
                parts.setdefault(part, []).extend(_images_in(place, bases, missing))
            elif part != "train":  # Roboflow lists the others whether or not it has any.
                missing.append(entry)
            else:
                raise UatrError(
                    f"{file}: train is {entry!r}, which is not in {bases[0]}. Set its path to the "
                    "folder that holds the set. Nothing is downloaded."
                )
    images = sorted({image for listed in parts.values() for image in listed})
    common = Path(os.path.commonpath([image.parent for image in images] or bases[:1]))
    root = next((base for base in bases if common.is_relative_to(base)), common)

    catalog = Catalog(root, "scene", "image", literal=literal)
    catalog.left_out["listed but not found"] += missing
    label_files = {image: _label_files(root, image) for image in images}
    empty = {
        image.relative_to(root)
        for listed in parts.values()
        if not literal and any(map(label_files.get, listed))
        for image in listed
        if not label_files[image]
    }
    names = yolo.class_names(file, settings)
    keypoints = 0 if literal else yolo.keypoint_values(file, settings)

    def read(label_file: Path) -> Annotation:
        return yolo.read_yolo(label_file, names, keypoints, literal)

    add_scenes(
        catalog, {image.relative_to(root): own for image, own in label_files.items()}, read, empty
    )
    layouts.note_parts(catalog, parts)
    expected = f"{file.name} to give them as train, val or test, with labels/ beside images/."
    return require_files(catalog, expected)
