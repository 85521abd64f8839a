"""Detection scores at an intersection over union of 0.5, as Pascal VOC has them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from uatr_jax.detection.blobs import overlap
from uatr_jax.metrics import precision_recall_f1

LEAST_OVERLAP = 0.5


def match(boxes: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """For each of `boxes`, best first, the target that it takes, or -1. A target is taken once."""
    overlaps, taken = overlap(boxes[:, None], truth[None]), np.full(len(boxes), -1)
    for index, own in enumerate(overlaps):
        if len(own) and own.max() >= LEAST_OVERLAP:
            taken[index] = own.argmax()
            overlaps[:, taken[index]] = 0
    return taken


def hits_in(scenes: Sequence[np.ndarray], truth: Sequence[np.ndarray]) -> np.ndarray:
    """Whether each box of each scene, one after another, takes a target."""
    return np.concatenate([match(*pair) >= 0 for pair in zip(scenes, truth, strict=True)])


class Curve(NamedTuple):
    """What keeping the boxes down to each score gives."""

    scores: np.ndarray
    precision: np.ndarray
    recall: np.ndarray
    f1: np.ndarray

    @property
    def average_precision(self) -> float:
        envelope = np.maximum.accumulate(self.precision[::-1])[::-1]
        return float(envelope @ np.diff(self.recall, prepend=0))


def curve(
    scores: Sequence[float] | np.ndarray, hits: Sequence[bool] | np.ndarray, targets: int
) -> Curve:
    order = np.argsort(-np.asarray(scores), kind="stable")
    ranked, found = np.asarray(scores)[order], np.cumsum(np.asarray(hits)[order])
    ends = np.flatnonzero(np.diff(ranked, append=-np.inf))  # Equal scores stand or fall together.
    return Curve(ranked[ends], **precision_recall_f1(found[ends], ends + 1, targets))


def detection_scores(
    scores: np.ndarray, hits: np.ndarray, targets: int, least: float
) -> dict[str, Any]:
    """`ap50` ranks every candidate. The rest count those that score `least` or more."""
    kept = scores >= least
    boxes, found = int(kept.sum()), int(hits[kept].sum())
    return {
        "targets": targets,
        "boxes": boxes,
        "found": found,
        **{name: float(own) for name, own in precision_recall_f1(found, boxes, targets).items()},
        "ap50": curve(scores, hits, targets).average_precision,
    }
