"""The builder that every image dataset extends with its own catalog."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from tfds_builders import annotations
from tfds_builders.catalog import Catalog, Recording
from tfds_builders.inventory import Entry, Inspected, Inventory
from tfds_builders.prepared import Prepared
from uatr_jax.config import DataSettings
from uatr_jax.config.data import NO_ANNOTATIONS
from uatr_jax.duplicates import flips, looks, named, turns, twins
from uatr_jax.duplicates.looks import MOST_IMAGES
from uatr_jax.duplicates.search import ImageSearch, class_sizes
from uatr_jax.errors import UatrError
from uatr_jax.io import images, rasters, tones


@dataclasses.dataclass(frozen=True)
class ImageFacts:
    width: int
    height: int
    digest: str
    boxes: list[list[float]]
    """In pixels. An image without a box file has one box, around all of it."""


def _inspect(path: Path, recording: Recording, literal: bool) -> Inspected:
    picture = images.read_image(path, literal)
    drawn = (
        annotations.place_boxes(path, recording.annotation, picture) if recording.annotation else []
    )
    boxes = drawn if recording.annotation else [[0.0, 0.0, *map(float, picture.size)]]
    return vars(ImageFacts(*picture.size, picture.digest, boxes)), looks.take(picture, drawn), []


class ImageSet(Prepared, skip_registration=True):  # type: ignore[call-arg]
    """A TFDS builder of 16-bit RGB crops or scenes. A subclass lists the images.

    Args:
        image_size: the height and width to which they are resized.
        keep_aspect: whether a crop is padded to that shape, rather than stretched.
        margin: the surroundings that a crop takes in, as a share of its box.
        scenes: whether an example is a whole image with its boxes, rather than one box's crop.
        from_scenes: where a set has crops of its own, whether to cut them from its scenes instead.
        data_dir: where they are stored; by default, in the cache.
        **data: any of a config's `data.*` keys, such as `path`.

    Example:
        >>> from tfds_builders import Catalog, ImageSet, Recording
        >>> class Survey(ImageSet):
        ...     @classmethod
        ...     def list_images(cls, root, scenes):
        ...         found = [Recording(path.name, "seabed") for path in sorted(root.glob("*.png"))]
        ...         return Catalog(root, "scene", recordings=found[:3])
        >>> builder = Survey(path=scenes, image_size=(32, 32))
        >>> builder.download_and_prepare()
        >>> builder.as_data_source("crops")[0]["image"].shape
        (32, 32, 3)
    """

    medium = "image"

    @classmethod
    def list_images(cls, root: Path, scenes: bool, literal: bool = False) -> Catalog:
        """What a subclass provides.

        Args:
            root: `data.path`, unpacked if it is an archive.
            scenes: whether boxes on whole images are wanted.
            literal: `data.literal`. A subclass that repairs nothing may leave this argument out.

        Returns:
            The images under `root`, with their labels or boxes.
        """
        raise UatrError(f"{cls.__name__} must define list_images(cls, root, scenes).")

    def _list(self, data: DataSettings) -> Catalog:
        takes_literal = "literal" in signature(self.list_images).parameters
        options = {"literal": data.literal} if takes_literal else {}
        return self.list_images(self.locate(data), self.scenes or self.from_scenes, **options)

    def __init__(
        self,
        *,
        image_size: tuple[int, int] = (224, 224),
        keep_aspect: bool = False,
        margin: float = 0.0,
        scenes: bool = False,
        from_scenes: bool = False,
        data_dir: str | Path | None = None,
        **data: Any,
    ) -> None:
        settings = self._settings(data)
        if settings.annotations not in ("", NO_ANNOTATIONS):
            raise UatrError("data.annotations is for recordings. For images, give data.path alone.")
        self.image_size, self.scenes = image_size, scenes
        self.keep_aspect = keep_aspect and not scenes
        self.margin = margin
        self.example, self.from_scenes = "image" if scenes else "crop", from_scenes
        self._take_catalog(settings)
        if settings.multi_label is False and not scenes:
            self._drop_mixtures(settings)
        self._check_catalog()
        self._has_pattern = bool(settings.group_pattern)
        code = twins.method_of(images, rasters, tones, annotations, flips, looks, turns)
        method = [settings.literal, code]
        inspect = functools.partial(_inspect, literal=settings.literal)
        entries = Inventory(self.catalog, method).complete(
            inspect, ImageFacts, settings.skip_unreadable
        )
        self.entries = []
        for entry in self._group(entries):
            if scenes or entry.facts.boxes:
                self.entries.append(entry)
            else:
                self.catalog.left_out["without a box to crop"].append(entry.recording.source)
        labels = {label for entry in self.entries for label in entry.recording.labels}
        has_mixtures = any(len(settings.names_in(label)) > 1 for label in labels)
        self.multi_label = not scenes and (settings.multi_label is True or has_mixtures)
        self._take_classes(labels)
        super().__init__(data_dir)

    def _contents(self, group_of: Callable[[Entry], Any]) -> Any:
        described = [
            (e.recording.source, e.recording.labels, group_of(e), e.facts.digest, e.facts.boxes)
            for e in self.entries
        ]
        contents = [self.split, self.image_size, self.keep_aspect, described]
        return [*contents, self.margin] if self.margin else contents

    @property
    def split(self) -> str:
        return "scenes" if self.scenes else "crops"

    def _drop_mixtures(self, data: DataSettings) -> None:
        def single(label: str) -> str | None:
            return label if len(data.names_in(label)) == 1 else None

        self.catalog.left_out["crops with several labels (data.multi_label)"] += [
            one.source
            for one in self.catalog.recordings
            for label in one.labels
            if not single(label)
        ]
        self.catalog.relabel(single)

    def _check_catalog(self) -> None:
        root, recordings = self.catalog.root, self.catalog.recordings
        if len(recordings) > MOST_IMAGES:
            raise UatrError(f"{root} has {len(recordings):,} images; the most is {MOST_IMAGES:,}.")
        if self.scenes and not all(recording.annotation for recording in recordings):
            raise UatrError(
                f"A detector needs boxes, and the images in {root} have none. Give each a Pascal "
                "VOC .xml or YOLO .txt file of its own name, or add a COCO .json file."
            )

    def _search(self, entries: Sequence[Entry]) -> ImageSearch:
        return ImageSearch(
            [entry.prints for entry in entries],
            labels=[entry.recording.labels[:1] for entry in entries],
            contents=[(entry.facts.digest, entry.facts.boxes) for entry in entries],
        )

    def _originals(self, entries: Sequence[Entry]) -> np.ndarray:
        if not self._has_pattern:
            return super()._originals(entries)
        recordings = [entry.recording for entry in entries]
        return named.join_named(
            self.search.grouping.twins,
            names=[one.groups or one.source for one in recordings],
            class_sizes=class_sizes([one.labels[:1] for one in recordings]),
        )

    def difficult_boxes(self, entry: Entry) -> list[list[float]]:
        """In pixels, those that count neither as targets nor as background."""
        annotation, path = entry.recording.annotation, self.catalog.root / entry.recording.source
        if not annotation or not annotation.difficult:
            return []
        drawn = dataclasses.replace(annotation, boxes=annotation.difficult, difficult=())
        return annotations.place_boxes(path, drawn, images.read_image(path, self.catalog.literal))

    def _features(self) -> dict[str, Any]:
        image = tfds.features.Tensor(
            shape=(*self.image_size, 3), dtype=np.uint16, encoding=tfds.features.Encoding.BYTES
        )
        target = {
            "label": self._label_feature(),
            "bbox": tfds.features.BBoxFeature(),
        }
        if self.scenes:
            return {"image": image, "objects": tfds.features.Sequence(target)}
        return {"image": image, **target}

    def _extent(self) -> tuple[np.ndarray, int]:
        counts = [1 if self.scenes else len(entry.facts.boxes) for entry in self.entries]
        return np.array(counts), 6 * self.image_size[0] * self.image_size[1]

    def _examples(self, entry: Entry, path: Path) -> Iterator[dict[str, Any]]:
        picture, boxes = images.read_image(path, self.catalog.literal), entry.facts.boxes
        targets = [
            {
                "label": self._stored_labels[label],
                "bbox": tfds.features.BBox(*np.divide(box, picture.size * 2)[[1, 0, 3, 2]]),
            }
            for label, box in zip(entry.recording.labels, boxes, strict=True)
        ]
        if self.scenes:
            yield {"image": picture.levels(self.image_size), "objects": targets}
            return
        for target, box in zip(targets, boxes, strict=True):
            region = picture.around(box, self.margin)
            yield {"image": picture.levels(self.image_size, region, self.keep_aspect), **target}
