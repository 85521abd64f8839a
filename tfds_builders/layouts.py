"""Recognises other tools' layouts, and refuses those that would be misread."""

import mmap
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from tfds_builders import selection_tables
from tfds_builders.catalog import Catalog
from uatr_jax.errors import UatrError
from uatr_jax.io.discovery import is_image

_PART = re.compile(
    r"(?:train(?:ing)?|val(?:id|idation)?|dev|eval|test(?:ing)?)(?:[-_ ]?(?:\d+|set|data))?",
    re.IGNORECASE,
)
_MASKS = re.compile(
    r"(?:\w+[-_ ])?masks|labels|annotations|gt|ground[-_ ]?truths?|segmentation\w*", re.IGNORECASE
)
# These could be classes, unless a folder of images lies beside them.
_MAYBE_MASKS, _IMAGES = {"mask", "label", "seg"}, {"image", "images", "img", "imgs", "jpegimages"}
_MASK_FOLDERS = {"masks", "segmentationclass", "segmentationobject"}
_MASK_ENDING = re.compile(r"[-_.](?:mask|gt|seg)$")


def is_part(folder: str) -> bool:
    """Whether it is named after a part of a split, such as `train` or `val2017`."""
    return bool(_PART.fullmatch(folder))


def scenes_among(found: Iterable[Path]) -> list[Path]:
    """The images of a set with boxes, less the masks that often come with them."""
    return [
        file for file in found if is_image(file) and file.parent.name.lower() not in _MASK_FOLDERS
    ]


def note_parts(catalog: Catalog, parts: Iterable[str] = ()) -> None:
    """Says that a set's own split is not used. Its folders show one, as may the `parts` given."""
    folders = {name for one in catalog.recordings for name in Path(one.source).parts[:-1]}
    for names in sorted(set(parts)), sorted(filter(is_part, folders)):
        if len(names) > 1:
            catalog.notes.append(
                f"The set's own parts ({', '.join(names)}) do not decide the split. It is drawn "
                "anew, unless you keep them by giving data.split a CSV file of source and part"
            )
            return


def json_has(path: Path, *keys: str) -> bool:
    """Whether it is a JSON file that mentions all these keys, told without parsing it."""
    if path.suffix.lower() != ".json" or not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        encoding = "utf-16-le" if b"\0" in text[:4] else "utf-8"
        return all(text.find(f'"{key}"'.encode(encoding)) >= 0 for key in keys)


def refuse_labelme(path: Path) -> None:
    if json_has(path, "shapes", "imagePath"):
        raise UatrError(
            f"{path} holds LabelMe annotations, which cannot be read. Convert them to COCO, "
            "Pascal VOC or YOLO."
        )


def refuse_as_table(path: Path, literal: bool) -> None:
    """For a `data.path` that is a file."""
    if path.suffix.lower() in (".json", ".yaml", ".yml"):
        raise UatrError(
            f"{path} is not a CSV file of path and label. COCO's JSON and Ultralytics' YAML are "
            "read for images alone, with a config such as configs/sonar_mobilevit.py."
        )
    if not literal and selection_tables.is_raven(path):
        raise UatrError(
            f"{path} is a Raven selection table. Those are read for recordings alone, with a "
            "config such as configs/robust_audio.py."
        )


def _masks(images: Sequence[Path]) -> list[Path]:
    folders = {name.casefold() for image in images for name in image.parts[:-1]}
    names = set(filter(_MASKS.fullmatch, folders))
    names |= folders & _MAYBE_MASKS if folders & _IMAGES else set()
    stems = {(image.parent, image.stem) for image in images}
    return [
        image
        for image in images
        if not names.isdisjoint(map(str.casefold, image.parts[:-1]))
        or (
            (bare := _MASK_ENDING.sub("", image.stem)) != image.stem
            and (image.parent, bare) in stems
        )
    ]


def refuse_annotated_images(root: Path, found: Sequence[Path]) -> None:
    """For a folder without box files."""
    for file in found:
        refuse_labelme(root / file)
    images = list(filter(is_image, found))
    if 0 < len(masks := _masks(images)) < len(images):
        raise UatrError(
            f"{root} holds segmentation masks, such as {masks[0].as_posix()}, which are neither "
            "a class nor boxes. Convert them to COCO or YOLO polygons, or move them away and "
            "sort the images into a folder for each class. If that is a class, rename its folder."
        )
