"""Detection scores: Pascal VOC's at an intersection over union of 0.5, and COCO's mAP."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from uatr_jax.detection.boxes import Found, overlap
from uatr_jax.metrics import precision_recall_f1

LEAST_OVERLAP = 0.5
COCO_OVERLAPS, COCO_RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)
# A threshold is judged with each score blurred by this, so that no one box decides it.
SCORE_BLUR = 0.04


def match(boxes: np.ndarray, truth: np.ndarray, least: float = LEAST_OVERLAP) -> np.ndarray:
    """For each of `boxes`, best first, the target that it takes, or -1. A target is taken once."""
    taken, is_free = np.full(len(boxes), -1), np.ones(len(truth), bool)
    for index, box in enumerate(boxes if len(truth) else ()):
        own = overlap(box, truth) * is_free
        if own.max() >= least:
            taken[index] = own.argmax()
            is_free[taken[index]] = False
    return taken


def hits_in(
    scenes: Sequence[np.ndarray], truth: Sequence[np.ndarray], least: float = LEAST_OVERLAP
) -> np.ndarray:
    """Whether each box of each scene, one after another, takes a target."""
    return np.concatenate([match(*pair, least) >= 0 for pair in zip(scenes, truth, strict=True)])


class Matched(NamedTuple):
    """The candidates of some scenes, one after another, and how many targets those scenes hold."""

    scores: np.ndarray
    hits: np.ndarray
    targets: int

    @classmethod
    def of(cls, found: Sequence[Found], truth: Sequence[np.ndarray]) -> "Matched":
        hits = hits_in([own.boxes for own in found], truth)
        return cls(Found.joined(found).scores, hits, sum(map(len, truth)))


def without_difficult(found: Found, targets: np.ndarray, difficult: np.ndarray) -> Found:
    """As in Pascal VOC, a box that best fits a difficult object is neither a hit nor a mistake."""
    if not len(difficult):
        return found
    on_target, on_difficult = (
        np.max(overlap(found.boxes[:, None], boxes[None]), axis=1, initial=0)
        for boxes in (targets, difficult)
    )
    return found.take((on_difficult < LEAST_OVERLAP) | (on_difficult <= on_target))


class Curve(NamedTuple):
    """What keeping the boxes down to each score gives."""

    scores: np.ndarray
    precision: np.ndarray
    recall: np.ndarray
    f1: np.ndarray

    @property
    def average_precision(self) -> float:
        return float(_envelope(self.precision) @ np.diff(self.recall, prepend=0))


def _envelope(precision: np.ndarray) -> np.ndarray:
    """The best precision at each recall or a higher one."""
    return np.maximum.accumulate(precision[::-1])[::-1]


def curve(
    scores: Sequence[float] | np.ndarray, hits: Sequence[bool] | np.ndarray, targets: int
) -> Curve:
    order = np.argsort(-np.asarray(scores), kind="stable")
    ranked, found = np.asarray(scores)[order], np.cumsum(np.asarray(hits)[order])
    ends = np.flatnonzero(np.diff(ranked, append=-np.inf))  # Equal scores stand or fall together.
    return Curve(ranked[ends], **precision_recall_f1(found[ends], ends + 1, targets))


def best_threshold(scores: np.ndarray, hits: np.ndarray, targets: int) -> float:
    """The least score that gives the best F1; with no hit to go by, one half."""
    if not hits.any():
        return 0.5
    thresholds = np.arange(5, 96) / 100
    kept = expit((scores - thresholds[:, None]) / SCORE_BLUR)
    return float(thresholds[precision_recall_f1(kept @ hits, kept.sum(1), targets)["f1"].argmax()])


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


def coco_scores(found: Sequence[Found], truth: Sequence[np.ndarray]) -> dict[str, float]:
    """Of one class: the mean precision at 101 recalls, at an overlap of 0.5 and over ten."""
    order = np.argsort(-np.concatenate([own.scores for own in found]), kind="stable")
    targets, averages = sum(map(len, truth)), []
    for least in COCO_OVERLAPS:
        hits = np.cumsum(hits_in([own.boxes for own in found], truth, least)[order])
        ranked = precision_recall_f1(hits, np.arange(len(hits)) + 1, targets)
        precision = np.append(_envelope(ranked["precision"]), 0)
        averages.append(precision[np.searchsorted(ranked["recall"], COCO_RECALLS)].mean())
    return {"map50": float(averages[0]), "map50_95": float(np.mean(averages))}
