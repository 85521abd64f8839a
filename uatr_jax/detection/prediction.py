"""A finished run of either detector, over new images."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from uatr_jax.confidence.novelty import Neighbourhood
from uatr_jax.detection.boxes import Detector
from uatr_jax.detection.scale import Scale
from uatr_jax.detection.search import Searcher
from uatr_jax.errors import FileError
from uatr_jax.inference.classifiers import ClassifierPredictor
from uatr_jax.inference.findings import Finding, Input, Options, Predictor, cautions, rounded
from uatr_jax.io import images
from uatr_jax.process.threads import forked, map_ahead
from uatr_jax.runs import RunDir

# Crops that are held at once, since a swath may have thousands of boxes.
NAMED_AT_ONCE = 64
MOST_TILES = 1_000_000


class BoxNamer:
    """Gives the boxes of a detector their classes, with a classifier of crops."""

    def __init__(self, run: RunDir, precision: str | None = None) -> None:
        self._classifier = ClassifierPredictor(run, precision)
        self.classes = tuple(self._classifier.classes)

    def __call__(self, picture: images.Picture, boxes: np.ndarray) -> np.ndarray:
        classes = []
        for some in np.split(boxes, range(NAMED_AT_ONCE, len(boxes), NAMED_AT_ONCE)):
            crops = [self._classifier.crop(picture, box) for box in some.tolist()]
            classes.append(self._classifier.scorer(crops).scores.argmax(1))
        return np.concatenate(classes)


class DetectorPredictor(Predictor):
    medium = "image"

    def __init__(
        self,
        run: RunDir,
        detector: Detector,
        least_score: float,
        classes: tuple[str, ...] | None,
        namer: BoxNamer | None = None,
    ) -> None:
        config = run.config()
        size: Any = tuple(config["frontend"]["image_size"])
        self.searcher = Searcher(
            detector,
            size,
            run.arrays("scale", Scale, "scale"),
            run.arrays("scale", Neighbourhood, "textures"),
            config["frontend"]["tile"],
            classes,
            namer,
        )
        self.least_score, self.classes = float(least_score), self.searcher.labels
        self.reading = {"image_size": size, "scenes": True}
        self.literal = config["data"]["literal"]
        self.cautions, self.verdict_columns = cautions(run.finished()["simulated"]), ["boxes"]

    def columns(self, options: Options) -> list[str]:
        return ["file", "xmin", "ymin", "xmax", "ymax", "score", "label"]

    def rows(self, finding: Finding) -> Iterator[list[Any]]:
        for box, score, label in zip(
            finding.places, finding.confidence, finding.labels, strict=True
        ):
            yield [finding.name, *rounded(box, 1), rounded(score), label]

    def verdict(self, finding: Finding) -> list[Any]:
        return [len(finding.labels)]

    def _open(self, searcher: Searcher, one: Input) -> tuple[Finding, images.Picture | None]:
        try:
            picture = one.read_image(self.literal)
        except FileError as error:
            return Finding(one, error.cause), None
        if searcher.most_tiles(picture.size) > MOST_TILES:
            return Finding(one, f"more than {MOST_TILES:,} tiles; give a larger --tile"), None
        return Finding(one), picture

    def examine(self, inputs: Iterable[Input], options: Options) -> Iterator[Finding]:
        searcher = dataclasses.replace(self.searcher, tile=options.tile or self.searcher.tile)
        least = self.least_score if options.min_score is None else options.min_score
        opened, to_search = forked(map_ahead(functools.partial(self._open, searcher), inputs))
        searched = searcher((picture for _, picture in to_search if picture), least)
        for finding, picture in opened:
            if picture:
                found, finding.flags = next(searched)
                finding.places, finding.confidence = found.boxes, found.scores
                finding.labels = [self.classes[number] for number in found.classes]
            yield finding
