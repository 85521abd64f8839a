"""Runs a detector over a dataset's scenes, and scores its boxes against the true ones."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from uatr_jax.data.dataset import Dataset
from uatr_jax.detection import cues, scoring
from uatr_jax.detection.blobs import overlap
from uatr_jax.detection.detector import Detector, Found
from uatr_jax.detection.prediction import UNNAMED, BoxNamer, DetectorPredictor
from uatr_jax.io.tables import class_key
from uatr_jax.process.console import progress
from uatr_jax.process.threads import map_ahead
from uatr_jax.task import Scores

BOX_COLUMNS = ["source", "xmin", "ymin", "xmax", "ymax", "score", "label", "correct"]


def _sides(table: pd.DataFrame) -> np.ndarray:
    return table[["width", "height"] * 2].to_numpy()


def true_boxes(table: pd.DataFrame, column: str = "boxes") -> list[np.ndarray]:
    """As shares of each scene's sides. The other `column` is "difficult"."""
    return [
        np.reshape(boxes, (-1, 4)) / sides
        for boxes, sides in zip(table[column], _sides(table), strict=True)
    ]


def measure_cues(
    dataset: Dataset, rows: Sequence[int] | np.ndarray, canny: np.ndarray
) -> Iterable[cues.Cues]:
    measured = map_ahead(lambda row: cues.measure(dataset.read([row])[0], canny), rows)
    return progress("Cues", measured, total=len(rows), unit="scene")


def without_difficult(found: Found, targets: np.ndarray, difficult: np.ndarray) -> Found:
    """As in Pascal VOC, a box that best fits a difficult object is neither a hit nor a mistake."""
    if not len(difficult):
        return found
    on_target, on_difficult = (
        np.max(overlap(found.boxes[:, None], boxes[None]), axis=1, initial=0)
        for boxes in (targets, difficult)
    )
    counted = (on_difficult < scoring.LEAST_OVERLAP) | (on_difficult <= on_target)
    return Found(found.boxes[counted], found.scores[counted])


def find_boxes(
    dataset: Dataset, table: pd.DataFrame, detectors: Sequence[Detector]
) -> list[Sequence[Found]]:
    """Each detector's candidates that count, in each scene. They must share Canny's thresholds."""
    found = map_ahead(
        lambda measured: [detector.scored(measured) for detector in detectors],
        measure_cues(dataset, table.index, detectors[0].canny),
    )
    scenes = zip(found, true_boxes(table), true_boxes(table, "difficult"), strict=True)
    counted = (
        [without_difficult(own, targets, difficult) for own in by_detector]
        for by_detector, targets, difficult in scenes
    )
    return list(zip(*counted, strict=True))


def name_boxes(
    namer: BoxNamer | None, dataset: Dataset, table: pd.DataFrame, found: Sequence[Found]
) -> list[list[str]] | None:
    if namer is None:
        return None

    def name(scene: tuple[str, Found]) -> list[str]:
        picture = dataset.read_picture(scene[0])
        return namer(picture, scene[1].boxes * (picture.size * 2))

    return list(map_ahead(name, zip(table["source"], found, strict=True)))


def score_boxes(
    least_score: float,
    table: pd.DataFrame,
    found: Sequence[Found],
    names: Sequence[list[str]] | None = None,
) -> tuple[dict[str, Any], pd.DataFrame]:
    """The figures for any class, and for each if the boxes have `names`; and every candidate."""
    truth = true_boxes(table)

    def figures(
        candidates: Sequence[Found], targets: Sequence[np.ndarray]
    ) -> tuple[dict[str, Any], np.ndarray]:
        hits = scoring.hits_in([own.boxes for own in candidates], targets)
        scores = np.concatenate([own.scores for own in candidates])
        return scoring.detection_scores(scores, hits, sum(map(len, targets)), least_score), hits

    def of_class(labels: Sequence[str], name: str) -> np.ndarray:
        return np.array([class_key(label) == class_key(name) for label in labels], bool)

    result, hits = figures(found, truth)
    if names:
        result["per_class"] = {
            name: figures(
                [
                    Found(*(part[of_class(own, name)] for part in one))
                    for one, own in zip(found, names, strict=True)
                ],
                [
                    boxes[of_class(own, name)]
                    for boxes, own in zip(truth, table["box_labels"], strict=True)
                ],
            )[0]
            for name in sorted(table["box_labels"].explode().dropna().unique())
        }
    rows = [
        [source, *(box * sides).round(1), score, label]
        for place, (source, sides) in enumerate(zip(table["source"], _sides(table), strict=True))
        for box, score, label in zip(
            *found[place],
            names[place] if names else [UNNAMED] * len(found[place].scores),
            strict=True,
        )
    ]
    return {"examples": len(table)} | result, pd.DataFrame(rows, columns=BOX_COLUMNS[:-1]).assign(
        correct=hits
    )


def tally_scenes(least_score: float, table: pd.DataFrame, boxes: pd.DataFrame) -> pd.DataFrame:
    """Each scene's targets, the boxes that reach `least_score`, and how many of those are right."""
    kept = boxes[boxes["score"] >= least_score].groupby("source")["correct"]
    return table[["source", "group"]].assign(
        targets=table["boxes"].map(len),
        boxes=table["source"].map(kept.size()).fillna(0).astype(int),
        found=table["source"].map(kept.sum()).fillna(0).astype(int),
    )


def score_scenes(
    predictor: DetectorPredictor, dataset: Dataset, table: pd.DataFrame, new: np.ndarray
) -> Scores:
    """A finished run's figures on the scenes in `table`, and on the `new` ones alone."""
    [found] = find_boxes(dataset, table, [predictor.detector])
    names = name_boxes(predictor.namer, dataset, table, found)

    def figures(places: np.ndarray) -> Scores:
        own_found = [found[place] for place in places]
        own_names = [names[place] for place in places] if names else None
        return score_boxes(
            predictor.detector.least_score, table.iloc[places], own_found, own_names
        )[0]

    some_are_new = new.any() and not new.all()
    return {
        "test": figures(np.arange(len(table))),
        "without_overlap": figures(np.flatnonzero(new)) if some_are_new else None,
    }
