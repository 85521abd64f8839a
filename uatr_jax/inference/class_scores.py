"""Scores a classifier on labelled examples, whose classes may be other than its own."""

import numpy as np
import pandas as pd

from uatr_jax.data.dataset import Dataset
from uatr_jax.errors import UatrError
from uatr_jax.inference.classifiers import BATCHES_AT_ONCE, ClassifierPredictor
from uatr_jax.io.tables import class_key
from uatr_jax.metrics import classification_scores
from uatr_jax.process.console import progress
from uatr_jax.process.threads import map_ahead
from uatr_jax.task import Scores


def score_examples(
    predictor: ClassifierPredictor, dataset: Dataset, table: pd.DataFrame, new: np.ndarray
) -> Scores:
    classes, size = predictor.classes, predictor.scorer.batch_size
    known = {class_key(name): index for index, name in enumerate(classes)}
    known |= {name: index for index, name in enumerate(classes)}
    labels = np.array([known.get(name, known.get(class_key(name), -1)) for name in table["label"]])
    if (labels < 0).all():
        raise UatrError(
            f"The data's classes ({', '.join(dataset.classes)}) match none of the run's "
            f"({', '.join(classes)}). Pair them with --config.data.rename.THEIRS=OURS."
        )

    def score(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scored = predictor.scorer(dataset.read(rows))
        return scored.scores, scored.novelty

    batches = np.split(table.index.to_numpy(), range(size, len(table), size))
    results = progress("Scoring", map_ahead(score, batches, BATCHES_AT_ONCE), total=len(batches))
    scores, novelty = map(np.concatenate, zip(*results, strict=True))

    def figures(chosen: np.ndarray) -> Scores | None:
        if not (chosen := chosen & (labels >= 0)).any():
            return None
        own = classification_scores(
            labels[chosen], scores[chosen].argmax(1), classes, scores[chosen]
        )
        return own | {"unknown_share": float((novelty[chosen] > 1).mean())}

    strangers = pd.Series(novelty > 1, table["label"])[labels < 0].groupby(level=0)
    return {
        "test": figures(np.ones_like(new)),
        "unmatched_classes": {
            name: {"examples": len(own), "unknown_share": float(own.mean())}
            for name, own in strangers
        },
        "without_overlap": None if new.all() else figures(new),
    }
