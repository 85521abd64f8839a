"""Searches a dataset's images, and scores the boxes against the true ones."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from uatr_jax.data.dataset import Dataset
from uatr_jax.detection import scoring
from uatr_jax.detection.boxes import Found
from uatr_jax.detection.search import Searcher
from uatr_jax.io.tables import class_key
from uatr_jax.process.console import progress
from uatr_jax.process.threads import map_ahead
from uatr_jax.task import Scores


def true_boxes(table: pd.DataFrame, column: str = "boxes") -> list[np.ndarray]:
    """In each image's pixels. The other `column` is "difficult"."""
    return [np.reshape(boxes, (-1, 4)) for boxes in table[column]]


def _figures(found: Sequence[Found], truth: Sequence[np.ndarray], least: float) -> Scores:
    counted = scoring.detection_scores(*scoring.Matched.of(found, truth), least)
    return counted | scoring.coco_scores(found, truth)


class Findings(NamedTuple):
    """The candidates that count, in each image of `table`."""

    table: pd.DataFrame
    found: Sequence[Found]
    searcher: Searcher

    @classmethod
    def of(cls, searcher: Searcher, dataset: Dataset, table: pd.DataFrame) -> "Findings":
        searched = searcher(map_ahead(dataset.read_picture, table["source"]))
        scenes = zip(
            progress("Searching", searched, total=len(table), unit="image"),
            true_boxes(table),
            true_boxes(table, "difficult"),
            strict=True,
        )
        found = [scoring.without_difficult(own.found, *truth) for own, *truth in scenes]
        return cls(table, found, searcher)

    def among(self, places: np.ndarray) -> "Findings":
        return self._replace(table=self.table.iloc[places], found=[self.found[i] for i in places])

    def matched(self) -> scoring.Matched:
        return scoring.Matched.of(self.found, true_boxes(self.table))

    def best_threshold(self) -> float:
        return scoring.best_threshold(*self.matched())

    def _of_class(self, name: str, least: float) -> Scores:
        def is_named(labels: Sequence[str]) -> np.ndarray:
            return np.array([class_key(label) == class_key(name) for label in labels], bool)

        is_ours, labels = is_named(self.searcher.labels), self.table["box_labels"]
        found = [own.take(is_ours[own.classes]) for own in self.found]
        truth = [
            boxes[is_named(own)] for boxes, own in zip(true_boxes(self.table), labels, strict=True)
        ]
        return _figures(found, truth, least)

    def scores(self, least: float) -> Scores:
        """For targets of any class, but for mAP, which is the mean over any classes."""
        result: Scores = {"examples": len(self.table)}
        result |= _figures(self.found, true_boxes(self.table), least)
        empty = self.tallies(least).query("targets == 0")["boxes"]
        result["empty_scenes"] = len(empty)
        result["false_alarms_per_empty_scene"] = float(empty.mean()) if len(empty) else None
        if self.searcher.classes:
            present = sorted(self.table["box_labels"].explode().dropna().unique())
            result["per_class"] = each = {name: self._of_class(name, least) for name in present}
            for key in ("map50", "map50_95") if each else ():
                result[key] = float(np.mean([own[key] for own in each.values()]))
        return result

    def tallies(self, least: float) -> pd.DataFrame:
        """Each image's targets, the boxes that reach `least`, and how many of those are right."""
        kept = [own.boxes[own.scores >= least] for own in self.found]
        truth = true_boxes(self.table)
        return self.table[["source", "group"]].assign(
            targets=list(map(len, truth)),
            boxes=list(map(len, kept)),
            found=[(scoring.match(*pair) >= 0).sum() for pair in zip(kept, truth, strict=True)],
        )

    def candidates(self) -> pd.DataFrame:
        """A row for each, as `predictions.csv` has it."""
        every = Found.joined(self.found)
        sources = self.table["source"].repeat([len(own.scores) for own in self.found])
        corners: Any = dict(
            zip(("xmin", "ymin", "xmax", "ymax"), every.boxes.round(1).T, strict=True)
        )
        return pd.DataFrame({"source": sources.to_numpy(), **corners}).assign(
            score=every.scores,
            label=np.array(self.searcher.labels)[every.classes],
            correct=self.matched().hits,
        )


def score_scenes(
    searcher: Searcher, least: float, dataset: Dataset, table: pd.DataFrame, new: np.ndarray
) -> Scores:
    """A finished run's figures on the images in `table`, and on the `new` ones alone."""
    findings = Findings.of(searcher, dataset, table)
    some_are_new = new.any() and not new.all()
    rest = findings.among(np.flatnonzero(new)).scores(least) if some_are_new else None
    return {"test": findings.scores(least), "without_overlap": rest}
