"""The builder that every image dataset extends with its own catalog."""

import base64
import collections
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from tfds_builders import copies
from tfds_builders.annotations import place_boxes
from tfds_builders.catalog import Catalog, Recording
from tfds_builders.inventory import Entry, inspect_all, with_groups
from tfds_builders.prepared import Prepared
from uatr_jax import files, images
from uatr_jax.config import DataSettings
from uatr_jax.errors import UatrError

# The search for copies compares every pair.
MOST_IMAGES = 200_000


@dataclasses.dataclass(frozen=True)
class ImageFacts:
    width: int
    height: int
    digest: str
    boxes: list[list[float]]
    """In pixels. An image without a box file has one box, around all of it."""
    encoded_signatures: str

    @property
    def signatures(self) -> np.ndarray:
        """Of the image, and then of each drawn box: a copy may frame its target differently."""
        values = np.frombuffer(base64.b64decode(self.encoded_signatures), np.int8)
        return values.reshape(-1, copies.SIDE, copies.SIDE)


def _inspect(path: Path, recording: Recording) -> dict[str, Any]:
    picture = images.read_image(path)
    drawn = place_boxes(path, recording.annotation, picture) if recording.annotation else []
    grey = picture.pixels.convert("F")
    signatures = np.stack([copies.signature(grey, box) for box in [None, *drawn]])
    boxes = drawn if recording.annotation else [[0.0, 0.0, *map(float, picture.size)]]
    encoded = base64.b64encode(signatures.tobytes()).decode()
    return vars(ImageFacts(*picture.size, picture.digest, boxes, encoded))


def _find_copies(entries: list[Entry]) -> copies.Grouping:
    labels = [(entry.recording.labels or ("",))[0] for entry in entries]
    encoded = [entry.facts.encoded_signatures for entry in entries]
    method = Path(copies.__file__).read_text(encoding="utf-8")
    memo = files.cache_dir("copies") / f"{files.fingerprint([method, labels, encoded])}.json"
    if not memo.exists():
        signatures = [entry.facts.signatures for entry in entries]
        owners = np.repeat(np.arange(len(entries)), [len(own) for own in signatures])
        sizes = collections.Counter(labels)
        class_sizes = np.array([sizes[label] for label in labels])
        found = copies.group_copies(np.concatenate(signatures), owners, class_sizes)
        files.write_text(memo, json.dumps(vars(found)))
    return copies.Grouping(**json.loads(memo.read_text(encoding="utf-8")))


class ImageSet(Prepared, skip_registration=True):  # type: ignore[call-arg]
    """A crop for each box, or with `scenes=True` each whole image with its boxes.

    Images are 16-bit RGB at `image_size` (height, width). Other options are `data.*` keys.
    """

    @classmethod
    def list_images(cls, root: Path, scenes: bool) -> Catalog:
        raise NotImplementedError

    def _list(self, data: DataSettings) -> Catalog:
        return self.list_images(self.locate(data), self.scenes)

    def __init__(
        self,
        *,
        image_size: tuple[int, int] = (224, 224),
        keep_aspect: bool = False,
        scenes: bool = False,
        data_dir: str | Path | None = None,
        **data: Any,
    ) -> None:
        settings = self._settings(data)
        self.image_size, self.keep_aspect, self.scenes = (
            image_size,
            keep_aspect and not scenes,
            scenes,
        )
        self.example = "image" if scenes else "crop"
        self.catalog = self._list(settings)
        self.catalog.rename(settings.rename)
        self._check_catalog()
        entries = inspect_all(
            self.catalog, _inspect, ImageFacts, "images", settings.skip_unreadable
        )
        self.entries, self.parted = [], 0
        for entry in self._grouped(entries) if entries else ():
            if scenes or entry.facts.boxes:
                self.entries.append(entry)
            else:
                self.catalog.left_out["without a box to crop"].append(entry.recording.source)
        self.classes = sorted({label for entry in self.entries for label in entry.recording.labels})
        contents = [
            (e.recording.source, e.recording.labels, e.group, e.facts.digest, e.facts.boxes)
            for e in self.entries
        ]
        super().__init__([self.split, image_size, self.keep_aspect, contents], data_dir)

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

    def _grouped(self, entries: list[Entry]) -> list[Entry]:
        found = _find_copies(entries)
        self.parted = found.parted
        return with_groups(entries, found.groups)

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
        picture, boxes = images.read_image(path), entry.facts.boxes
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
