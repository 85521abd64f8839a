"""The builder that every image dataset extends with its own catalog."""

import base64
import collections
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow_datasets as tfds

from tfds_builders import annotations, copies, flips, neighbours, turns, twins
from tfds_builders.catalog import Catalog, Recording
from tfds_builders.inventory import Entry, inspect_all
from tfds_builders.prepared import Prepared
from uatr_jax import images
from uatr_jax.config import DataSettings
from uatr_jax.errors import UatrError

# Their signatures are held in memory, and the search has been measured no further.
MOST_IMAGES = 200_000
_RINGS_BYTES = turns.RINGS * turns.ANGLES


@dataclasses.dataclass(frozen=True)
class ImageFacts:
    width: int
    height: int
    digest: str
    boxes: list[list[float]]
    """In pixels. An image without a box file has one box, around all of it."""


class Looks(NamedTuple):
    """The signatures of some images."""

    signatures: np.ndarray
    """Of each image, and then of each drawn box: a copy may frame its target differently."""
    owners: np.ndarray
    """The image that each of those is of."""
    rings: np.ndarray


def _inspect(
    path: Path, recording: Recording, literal: bool
) -> tuple[dict[str, Any], str, list[str]]:
    picture = images.read_image(path, literal)
    drawn = (
        annotations.place_boxes(path, recording.annotation, picture) if recording.annotation else []
    )
    grey = picture.pixels.convert("F")
    signatures = [turns.signature(grey), flips.signature(flips.without_blank_corners(grey))]
    signatures += [flips.signature(grey, box) for box in drawn]
    boxes = drawn if recording.annotation else [[0.0, 0.0, *map(float, picture.size)]]
    encoded = base64.b64encode(b"".join(one.tobytes() for one in signatures)).decode()
    return vars(ImageFacts(*picture.size, picture.digest, boxes)), encoded, []


def looks_of(entries: Sequence[Entry]) -> Looks:
    raw = [base64.b64decode(entry.prints) for entry in entries]
    rings = np.frombuffer(b"".join(one[:_RINGS_BYTES] for one in raw), np.int8)
    signatures = np.frombuffer(b"".join(one[_RINGS_BYTES:] for one in raw), np.int8)
    counts = [(len(one) - _RINGS_BYTES) // flips.SIDE**2 for one in raw]
    return Looks(
        signatures.reshape(-1, flips.SIDE, flips.SIDE),
        np.repeat(np.arange(len(raw)), counts),
        rings.reshape(-1, turns.RINGS, turns.ANGLES),
    )


def class_sizes(entries: Sequence[Entry]) -> np.ndarray:
    """For each image, how many share the class of its first target."""
    labels = [entry.recording.labels[:1] for entry in entries]
    sizes = collections.Counter(labels)
    return np.array([sizes[label] for label in labels])


class ImageSet(Prepared, skip_registration=True):  # type: ignore[call-arg]
    """A crop for each box, or with `scenes=True` each whole image with its boxes.

    Images are 16-bit RGB at `image_size` (height, width). Where a set has crops of its own beside
    its scenes, `from_scenes=True` cuts them from the scenes. Other options are `data.*` keys.
    """

    @classmethod
    def list_images(cls, root: Path, scenes: bool, literal: bool = False) -> Catalog:
        raise NotImplementedError

    def _list(self, data: DataSettings) -> Catalog:
        return self.list_images(self.locate(data), self.scenes or self.from_scenes, data.literal)

    def __init__(
        self,
        *,
        image_size: tuple[int, int] = (224, 224),
        keep_aspect: bool = False,
        scenes: bool = False,
        from_scenes: bool = False,
        data_dir: str | Path | None = None,
        **data: Any,
    ) -> None:
        settings = self._settings(data)
        self.image_size, self.keep_aspect, self.scenes = (
            image_size,
            keep_aspect and not scenes,
            scenes,
        )
        self.example, self.from_scenes = "image" if scenes else "crop", from_scenes
        self.catalog = self._list(settings)
        self.catalog.literal = settings.literal
        self.catalog.rename(settings.rename)
        self._check_catalog()
        method = [settings.literal, twins.method_of(images, annotations, flips, turns)]
        inspect = functools.partial(_inspect, literal=settings.literal)
        entries = inspect_all(self.catalog, inspect, ImageFacts, method, settings.skip_unreadable)
        self.entries = []
        for entry in self._group(entries):
            if scenes or entry.facts.boxes:
                self.entries.append(entry)
            else:
                self.catalog.left_out["without a box to crop"].append(entry.recording.source)
        self.classes = sorted({label for entry in self.entries for label in entry.recording.labels})
        super().__init__(data_dir)

    def _contents(self, group_of: Callable[[Entry], Any]) -> Any:
        described = [
            (e.recording.source, e.recording.labels, group_of(e), e.facts.digest, e.facts.boxes)
            for e in self.entries
        ]
        return [self.split, self.image_size, self.keep_aspect, described]

    @property
    def split(self) -> str:
        return "scenes" if self.scenes else "crops"

    def _check_catalog(self) -> None:
        root, recordings = self.catalog.root, self.catalog.recordings
        if len(recordings) > MOST_IMAGES:
            raise UatrError(f"{root} has {len(recordings):,} images; the most is {MOST_IMAGES:,}.")
        if self.scenes and not all(recording.annotation for recording in recordings):
            raise UatrError(
                f"A detector needs boxes, and the images in {root} have none. Give each a Pascal "
                "VOC .xml or YOLO .txt file of its own name."
            )

    def _search(self, entries: Sequence[Entry]) -> twins.Grouping:
        def search() -> twins.Grouping:
            signatures, owners, rings = looks_of(entries)
            return copies.group_copies(signatures, owners, class_sizes(entries), rings)

        described = [(e.recording.labels[:1], e.facts.digest, e.facts.boxes) for e in entries]
        method = twins.method_of(copies, flips, neighbours, turns, twins)
        return twins.cached([method, described], search)

    def _search_across(self, sides: list[np.ndarray]) -> list[np.ndarray]:
        if (self.grouping.crowds < 0).all():
            return []
        signatures, owners, _ = looks_of(self.inspected)
        return copies.twins_in_crowds(signatures, owners, self.grouping.crowds, sides)

    def _info(self) -> tfds.core.DatasetInfo:
        image = tfds.features.Tensor(
            shape=(*self.image_size, 3), dtype=np.uint16, encoding=tfds.features.Encoding.BYTES
        )
        target = {
            "label": tfds.features.ClassLabel(names=self.classes),
            "bbox": tfds.features.BBoxFeature(),
        }
        if self.scenes:
            return self._describe({"image": image, "objects": tfds.features.Sequence(target)}, None)
        return self._describe({"image": image, **target}, ("image", "label"))

    def _extent(self) -> tuple[np.ndarray, int]:
        counts = [1 if self.scenes else len(entry.facts.boxes) for entry in self.entries]
        return np.array(counts), 6 * self.image_size[0] * self.image_size[1]

    def _examples(self, entry: Entry, path: Path) -> Iterator[dict[str, Any]]:
        picture, boxes = images.read_image(path, self.catalog.literal), entry.facts.boxes
        targets = [
            {
                "label": self.classes.index(label),
                "bbox": tfds.features.BBox(*np.divide(box, picture.size * 2)[[1, 0, 3, 2]]),
            }
            for label, box in zip(entry.recording.labels, boxes, strict=True)
        ]
        if self.scenes:
            yield {"image": picture.levels(self.image_size), "objects": targets}
            return
        for target, box in zip(targets, boxes, strict=True):
            yield {"image": picture.levels(self.image_size, box, self.keep_aspect), **target}
