"""COCO's JSON file of boxes, as annotation tools write it, and the files that it speaks of."""

import collections
import dataclasses
import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from uatr_jax.errors import FileError
from uatr_jax.io import tables
from uatr_jax.io.files import refuse_placeholder

Id = int | str
Corners = tuple[float, float, float, float]
"""`xmin, ymin, xmax, ymax`, in pixels."""
Tail = tuple[str, ...]
"""The last parts of a path, in one spelling."""

# Label Studio puts these before the name of a file that it serves, or that was uploaded to it.
_SERVED, _UPLOADED = re.compile(r".*\?d="), re.compile(r"^[0-9a-f]{8}(?:-|__)")


class Box(NamedTuple):
    image_id: Id
    category_id: Id
    corners: Corners
    difficult: bool
    """Marked `iscrowd` or `ignore`, so that it counts neither as a target nor as background."""
    outlined: bool
    """Whether it was drawn as a polygon, a mask or a turned box."""


class _BadBox(NamedTuple):
    image_id: Any
    cause: str


@dataclasses.dataclass(slots=True, eq=False)
class Image:
    id: Id
    """As the file has it, which is how results must give it."""
    file_name: str
    size: tuple[float, float] | None
    """Width and height, where stated."""
    boxes: list[Box] = dataclasses.field(default_factory=list)
    fault: str = ""
    """Why one of its annotations cannot be read, if one cannot."""


@dataclasses.dataclass(frozen=True, eq=False)
class Annotations:
    path: Path
    images: list[Image]
    categories: dict[Id, str]
    """Names under their ids. Those that have boxes come first."""
    strays: int
    """How many annotations are of an image that is not listed."""

    def category_id(self, name: str) -> Id | None:
        """The id of a class. Roboflow adds a category without boxes, often under the same name."""
        for spelling in (tables.tidy, tables.class_key):
            for identifier, own in self.categories.items():
                if spelling(own) == spelling(name):
                    return identifier
        return None


def _key(identifier: Any) -> str:
    """Equal for 7, 7.0 and "7", which one file may mix."""
    if isinstance(identifier, float) and identifier.is_integer():
        identifier = int(identifier)
    return str(identifier)


def _is_blank(value: Any) -> bool:
    return value is None or not str(value).strip()


def _is_set(flag: Any) -> bool:
    return str(flag).lower() in ("1", "1.0", "true")


def _run_lengths(text: str) -> list[int]:
    """Undoes COCO's packing: signed groups of five bits, each run less the last but one."""
    runs: list[int] = []
    value = shift = 0
    for character in text:
        code = ord(character) - 48
        value |= (code & 0x1F) << shift
        shift += 5
        if shift > 60:
            raise ValueError("a run is too long")
        if not code & 0x20:
            value -= (1 << shift) if code & 0x10 else 0
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs


def _around_mask(mask: dict[str, Any]) -> Corners:
    """Its runs are off and on in turn, and go down each column."""
    counts, height = mask["counts"], max(int(mask["size"][0]), 1)
    ends = np.cumsum(_run_lengths(counts) if isinstance(counts, str) else counts, dtype=np.int64)
    runs = ends[: len(ends) // 2 * 2].reshape(-1, 2)
    first_and_last = runs[runs[:, 1] > runs[:, 0]] - [0, 1]
    if not len(first_and_last):
        return 0, 0, 0, 0
    columns, rows = np.divmod(first_and_last, height)
    wraps = (columns[:, 0] < columns[:, 1]).any()
    top, bottom = (0, height) if wraps else (int(rows.min()), int(rows.max()) + 1)
    return int(columns.min()), top, int(columns.max()) + 1, bottom


def _around_polygons(polygons: list[Any]) -> Corners:
    points = np.concatenate([np.ravel(polygon) for polygon in polygons]).astype(float)
    x, y = points.reshape(-1, 2).T
    return float(x.min()), float(y.min()), float(x.max()), float(y.max())


def _around_turned(bbox: Sequence[Any], degrees: float) -> Corners:
    left, top, width, height = map(float, bbox)
    if degrees:
        cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
        x, y = left + width / 2, top + height / 2
        width, height = width * cos + height * sin, width * sin + height * cos
        left, top = x - width / 2, y - height / 2
    return left, top, left + width, top + height


def _box(record: dict[str, Any]) -> Box:
    bbox, outline = record.get("bbox"), record.get("segmentation")
    attributes = record.get("attributes")  # Where CVAT keeps the angle of a turned box.
    degrees = float(attributes.get("rotation") or 0) if isinstance(attributes, dict) else 0
    if isinstance(bbox, list) and (any(bbox) or not outline):
        corners = _around_turned(bbox, degrees)
    elif isinstance(outline, dict):
        corners = _around_mask(outline)
    else:
        corners = _around_polygons(outline or [])
    if not all(map(math.isfinite, corners)):
        raise ValueError("not finite")
    difficult = _is_set(record.get("iscrowd")) or _is_set(record.get("ignore"))
    outlined = bool(outline or degrees)
    return Box(record["image_id"], record.get("category_id", ""), corners, difficult, outlined)


def _condensed(record: dict[str, Any]) -> Any:
    """Makes a box of each annotation as it is parsed, since outlines are most of a large file."""
    if "image_id" not in record or not ("bbox" in record or "segmentation" in record):
        return record
    try:
        return _box(record)
    except (ValueError, TypeError, LookupError, OverflowError):
        return _bad(record)


def _bad(record: dict[str, Any]) -> _BadBox:
    cause = "has neither a bbox of four numbers nor a segmentation that can be read"
    return _BadBox(record.get("image_id"), f"annotation {record.get('id', '')!s:.40} {cause}")


def _parse(path: Path) -> Any:
    try:
        refuse_placeholder(path, "COCO JSON")
        with path.open("rb") as file:
            encoding = json.detect_encoding(file.read(4))
        return json.loads(path.read_text(encoding), object_hook=_condensed)
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from None
    except UnicodeDecodeError:
        raise FileError(path, "not UTF-8 text") from None
    except (ValueError, RecursionError) as error:
        raise FileError(path, f"not well-formed JSON ({error})") from None


def _image(record: dict[str, Any]) -> Image:
    width, height = (float(record.get(side) or 0) for side in ("width", "height"))
    name = record["file_name"]
    if not isinstance(name, str):
        raise ValueError(f"{name!r:.40} is not a file_name")
    return Image(record["id"], name, (width, height) if width and height else None)


def _by_id(path: Path, document: dict[str, Any], key: str, name: str) -> dict[str, dict[str, Any]]:
    """The records under `key`, each of which has an id of its own and a `name`."""
    found: dict[str, dict[str, Any]] = {}
    for number, record in enumerate(document.get(key) or (), 1):
        if (
            not isinstance(record, dict)
            or _is_blank(record.get("id"))
            or _is_blank(record.get(name))
        ):
            raise FileError(path, f"entry {number} of its {key} lacks an id or a {name}")
        if not isinstance(record["id"], int | float | str):
            raise FileError(path, f"entry {number} of its {key} has the id {record['id']!r:.40}")
        first = found.setdefault(_key(record["id"]), record)
        if first[name] != record[name]:
            both = f"{first[name]!r:.80} and {record[name]!r:.80}"
            raise FileError(path, f"the {key} {both} have one id, {record['id']}")
    return found


def _assemble(path: Path, document: dict[str, Any]) -> Annotations:
    listed = _by_id(path, document, "images", "file_name")
    images = {key: _image(record) for key, record in listed.items()}
    categories = _by_id(path, document, "categories", "name")
    used, strays = set(), 0
    for record in document["annotations"]:
        box = _bad(record) if isinstance(record, dict) else record
        if not isinstance(box, Box | _BadBox):
            raise ValueError(f"{record!r:.40} is not an annotation")
        if not (image := images.get(_key(box.image_id))):
            strays += 1
        elif isinstance(box, _BadBox):
            image.fault = box.cause
        elif not (category := categories.get(_key(box.category_id))):
            image.fault = f"category_id {box.category_id!r:.40} is not among the categories"
        else:
            used.add(category["id"])
            image.boxes.append(Box(image.id, category["id"], *box[2:]))
    ordered = sorted(categories.values(), key=lambda category: category["id"] not in used)
    names = {category["id"]: tables.tidy(str(category["name"])) for category in ordered}
    return Annotations(path, list(images.values()), names, strays)


class NotBoxes(FileError):
    """Well-formed JSON of another kind, such as captions or a detector's results."""


def read(path: Path) -> Annotations:
    """Reads a COCO annotation file.

    A polygon, a mask or a turned box becomes the upright box around it. An annotation that cannot
    be read becomes its image's `fault`.

    Raises:
        FileError: with the cause; `NotBoxes` if the file is JSON of another kind.
    """
    document = _parse(path)
    if isinstance(document, list) and document and isinstance(document[0], Box):
        raise NotBoxes(path, "COCO results, which name no files; give the annotation file")
    if not isinstance(document, dict) or not all(
        isinstance(document.get(key), list) for key in ("images", "annotations")
    ):
        raise NotBoxes(path, "not a COCO annotation file, which lists images and annotations")
    records = document["annotations"]
    if records and not any(isinstance(record, Box | _BadBox) for record in records):
        raise NotBoxes(path, "none of its annotations has a bbox or a segmentation")
    try:
        return _assemble(path, document)
    except (ValueError, TypeError, OverflowError) as error:
        raise FileError(path, f"not valid COCO ({error})") from None


def _parts(path: str | PurePath) -> Tail:
    return tuple(tables.path_key(str(path)).casefold().split("/"))


def _spellings(file_name: str) -> Iterator[Tail]:
    """What a file may be called on disk, the likeliest first."""
    yield _parts(file_name)
    *folders, name = _parts(unquote(_SERVED.sub("", file_name)).partition("?")[0])
    yield (*folders, name)
    yield (*folders, _UPLOADED.sub("", name))


def _phrases(name: str) -> set[str]:
    """Every run of its words, such as `dive_2` in `instances_dive_2`."""
    words = list(re.finditer(r"[^\W_]+", name))
    pairs = itertools.combinations_with_replacement(words, 2)
    return {name[first.start() : last.end()] for first, last in pairs}


class Match(NamedTuple):
    """An entry of an annotation file, and the files on disk that fit it best."""

    image: Image
    files: list[Path]
    """Empty if it is absent, and several if its name does not tell them apart."""
    fit: tuple[int, ...] = ()
    """Of two entries that fit one file, the one with the greater is meant."""


class Files:
    """Image files on disk, among which those that an annotation file names can be found.

    A `file_name` may be another machine's path, so it is matched by its last parts, in any letter
    case. Among namesakes, `instances_val.json` means the one in a folder `val`.
    """

    def __init__(self, files: Iterable[Path]) -> None:
        self._by_tail: dict[Tail, list[tuple[Path, Tail]]] = collections.defaultdict(list)
        self._folders: set[str] = set()
        for file in files:
            parts = _parts(file)
            self._folders.update(parts[-2:-1])
            for start in range(len(parts)):
                self._by_tail[parts[start:]].append((file, parts[:start]))

    def _longest_tail(self, file_name: str) -> Tail:
        for parts in _spellings(file_name):
            # If its folder is here, a namesake in another folder is another image.
            shortest = 2 if self._folders.intersection(parts[-2:-1]) else 1
            for length in range(len(parts), shortest - 1, -1):
                if parts[-length:] in self._by_tail:
                    return parts[-length:]
        return ()

    def find(self, images: Iterable[Image], listed_in: Path) -> Iterator[Match]:
        """A match for each image. `listed_in` is their annotation file, from the files' root."""
        home = _parts(listed_in)[:-1]
        hints = _phrases(listed_in.stem.casefold()).union(home) - {"images", "annotations"}
        for image in images:
            tail, ranked = self._longest_tail(image.file_name), collections.defaultdict(list)
            for file, above in self._by_tail.get(tail, ()):
                place = (above == home, len(hints.intersection(above)), "images" in above)
                same_case = image.file_name.endswith(file.name)
                ranked[len(tail), *place, same_case].append(file)
            yield Match(image, ranked[max(ranked)], max(ranked)) if ranked else Match(image, [])


def match_files(annotations: Annotations, files: Iterable[Path]) -> dict[Path, Image]:
    """The entry of each of `files` that the annotation file names beyond doubt."""
    given = {file.absolute(): file for file in files}
    claims = collections.defaultdict(list)
    for match in Files(given).find(annotations.images, annotations.path.absolute()):
        for file in match.files:
            claims[given[file]].append(match)
    best = {file: best_fits(matches) for file, matches in claims.items()}
    return {
        file: match.image
        for file, (match, *rivals) in best.items()
        if not rivals and len(match.files) == 1
    }


def best_fits(matches: Sequence[Match]) -> list[Match]:
    """Of the matches that claim one file."""
    best = max(match.fit for match in matches)
    return [match for match in matches if match.fit == best]
