"""The catalog of images that each have a Pascal VOC or YOLO file of their own name."""

import collections
from collections.abc import Iterable, Sequence
from pathlib import Path

from tfds_builders import layouts, ultralytics, voc, yolo
from tfds_builders.annotations import add_scenes
from tfds_builders.catalog import Annotation, Catalog
from uatr_jax.errors import FileError, UatrError
from uatr_jax.io import tables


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


class _Reader:
    """Reads a box file, by the settings that lie nearest to it."""

    def __init__(self, root: Path, found: Sequence[Path], literal: bool) -> None:
        self._root, self._literal = root, literal
        self._names: dict[Path, yolo.Names] = {}
        self._keypoints: dict[Path, int] = {}
        for file in found:
            if file.name.lower() in yolo.NAME_LISTS or yolo.is_yaml(file):
                settings = yolo.read_settings(root / file)
                if names := yolo.class_names(root / file, settings):
                    self._names[file] = names
                if names and yolo.is_yaml(file) and not literal:
                    self._keypoints[file] = yolo.keypoint_values(root / file, settings)

    def __call__(self, file: Path, *rivals: Path) -> Annotation:
        path = self._root / file
        if rivals:
            raise FileError(path, f"{rivals[0].as_posix()} could belong to the same image")
        if file.suffix.lower() == ".xml":
            return voc.read_voc(path, self._literal)
        lists = _nearest(file, self._names)
        names = self._names[lists[0]] if lists else None
        if any(self._names[other] != names for other in lists):
            raise UatrError(
                f"{self._root / lists[0]} and {lists[-1]} name the classes differently."
            )
        keypoints = max(
            map(self._keypoints.__getitem__, _nearest(file, self._keypoints)), default=0
        )
        return yolo.read_yolo(path, names, keypoints, self._literal)


def annotated_images(root: Path, found: Sequence[Path], literal: bool = False) -> Catalog | None:
    """The images among `found` with their boxes, or None if none has a box file of its name."""
    images = layouts.scenes_among(found)
    box_files = collections.defaultdict(list)
    for file in found:
        if file.suffix.lower() in (".xml", ".txt") and file.name.lower() not in yolo.NAME_LISTS:
            box_files[_stem(file)].append(file)
    if not any(_stem(image) in box_files for image in images):
        return None
    # An image cannot take the box file of a namesake in another folder.
    namesakes = collections.defaultdict(list)
    for image in images:
        namesakes[_stem(image)].append(image)
    paired = {
        image: [
            file
            for file in _nearest(image, box_files.get(_stem(image), ()))
            if image in _nearest(file, namesakes[_stem(image)])
        ]
        for image in images
    }
    catalog = Catalog(root, "scene", "image", literal=literal)
    empty = set() if literal else ultralytics.empty_scenes(paired)
    add_scenes(catalog, paired, _Reader(root, found, literal), empty)
    for stem in sorted(box_files.keys() - namesakes.keys()):
        strays = [file.as_posix() for file in box_files[stem] if file.suffix.lower() == ".xml"]
        catalog.left_out["box files without an image"] += strays
    layouts.note_parts(catalog)
    return catalog
