"""Scores a classifier on labelled examples, whose classes may be other than its own."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool

from uatr_jax.data.dataset import Dataset
from uatr_jax.errors import UatrError
from uatr_jax.inference.classifiers import BATCHES_AT_ONCE, ClassifierPredictor
from uatr_jax.io.tables import class_key
from uatr_jax.metrics import classification_scores, decided
from uatr_jax.process.console import count, progress
from uatr_jax.process.threads import map_ahead
from uatr_jax.task import Scores


def _in_runs_classes(
    dataset: Dataset, table: pd.DataFrame, classes: Sequence[str]
) -> Bool[np.ndarray, "examples classes"]:
    """Which of the run's `classes` each example has."""
    known = {class_key(name): index for index, name in enumerate(classes)}
    known |= {name: index for index, name in enumerate(classes)}
    places = np.array([known.get(name, known.get(class_key(name), -1)) for name in dataset.classes])
    present = dataset.class_counts[table.index] @ (places[:, None] == np.arange(len(classes))) > 0
    if not present.any():
        raise UatrError(
            f"The data's classes ({', '.join(dataset.classes)}) match none of the run's "
            f"({', '.join(classes)}). Pair them with --config.data.rename.THEIRS=OURS."
        )
    return present


def score_examples(
    predictor: ClassifierPredictor, dataset: Dataset, table: pd.DataFrame, new: np.ndarray
) -> Scores:
    classes, size = predictor.classes, predictor.scorer.batch_size
    multi_label = predictor.card.multi_label
    present = _in_runs_classes(dataset, table, classes)
    if not multi_label and (several := (present.sum(1) > 1).sum()):
        raise UatrError(
            f"This run names one class at a time, and several are labelled in "
            f"{count(several, dataset.example)} of these data. To score the others, add "
            "--config.data.multi_label=False."
        )
    labels, is_matched = present if multi_label else present.argmax(1), present.any(1)

    def score(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scored = predictor.scorer(dataset.read(rows))
        return scored.scores, scored.novelty

    batches = np.split(table.index.to_numpy(), range(size, len(table), size))
    results = progress("Scoring", map_ahead(score, batches, BATCHES_AT_ONCE), total=len(batches))
    scores, novelty = map(np.concatenate, zip(*results, strict=True))

    def figures(chosen: np.ndarray) -> Scores | None:
        if not (chosen := chosen & is_matched).any():
            return None
        predicted = decided(scores[chosen], multi_label)
        own = classification_scores(labels[chosen], predicted, classes, scores[chosen])
        return own | {"unknown_share": float((novelty[chosen] > 1).mean())}

    strangers = pd.Series(novelty > 1, table["label"])[~is_matched].groupby(level=0)
    return {
        "test": figures(np.ones_like(new)),
        "unmatched_classes": {
            name: {"examples": len(own), "unknown_share": float(own.mean())}
            for name, own in strangers
        },
        "without_overlap": None if new.all() else figures(new),
    }
