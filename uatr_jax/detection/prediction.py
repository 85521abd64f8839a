"""Runs the detector over images, and names its boxes with a classifier."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from uatr_jax.detection.detector import Detector
from uatr_jax.errors import FileError
from uatr_jax.inference.classifiers import ClassifierPredictor
from uatr_jax.inference.findings import (
    Finding,
    Input,
    Options,
    Predictor,
    cautions,
    rounded,
)
from uatr_jax.io import images
from uatr_jax.process.threads import map_ahead
from uatr_jax.runs import RunDir

UNNAMED = "target"


class BoxNamer:
    def __init__(self, run: RunDir) -> None:
        self._classifier = ClassifierPredictor(run)
        self.classes = self._classifier.classes

    def __call__(self, picture: images.Picture, boxes: np.ndarray) -> list[str]:
        crops = [self._classifier.crop(picture, box) for box in boxes.tolist()]
        scores = self._classifier.scorer(crops).scores
        return [self.classes[index] for index in scores.argmax(1)]


class DetectorPredictor(Predictor):
    medium = "image"

    def __init__(self, run: RunDir) -> None:
        self.detector = run.arrays("detector", Detector)
        self.size: Any = tuple(run.config()["frontend"]["image_size"])
        self.reading = {"image_size": self.size, "scenes": True}
        self._literal = run.config()["data"]["literal"]
        self.namer = BoxNamer(kept) if (kept := run.classifier()) else None
        self.classes = self.namer.classes if self.namer else [UNNAMED]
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

    def _examine(self, one: Input) -> Finding:
        try:
            picture = one.read_image(self._literal)
        except FileError as error:
            return Finding(one, error.cause)
        boxes, scores = self.detector(images.to_unit(picture.levels(self.size)))
        boxes = boxes * (picture.size * 2)
        labels = self.namer(picture, boxes) if self.namer else [UNNAMED] * len(boxes)
        return Finding(one, places=boxes, labels=labels, confidence=scores)

    def examine(self, inputs: Iterable[Input], options: Options) -> Iterator[Finding]:
        return map_ahead(self._examine, inputs)
