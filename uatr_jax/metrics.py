"""Precision, recall and F1, and the scores of a classifier."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from uatr_jax.process import side_effects

# With several labels, a class is named from this calibrated score on.
PRESENT_FROM = 0.5


def precision_recall_f1(hits: Any, predicted: Any, true: Any) -> dict[str, np.ndarray]:
    """From counts, or arrays of them. A figure with nothing to divide by is 0."""
    return {
        "precision": hits / np.maximum(predicted, 1),
        "recall": hits / np.maximum(true, 1),
        "f1": 2 * hits / np.maximum(predicted + true, 1),
    }


def decided(scores: np.ndarray, multi_label: bool) -> np.ndarray:
    """The top class of each row; or, with several labels, whether each class is present."""
    return scores >= PRESENT_FROM if multi_label else scores.argmax(1)


def _ranking_scores(is_present: np.ndarray, scores: np.ndarray) -> dict[str, float | None]:
    """Of one class, if it is both present and absent."""
    with side_effects.undone():
        from sklearn.metrics import average_precision_score, roc_auc_score  # Slow to import.

    if is_present.all() or not is_present.any():
        return {"auc": None, "ap": None}
    return {
        "auc": float(roc_auc_score(is_present, scores)),
        "ap": float(average_precision_score(is_present, scores)),
    }


def classification_scores(
    labels: np.ndarray,
    predictions: np.ndarray,
    classes: Sequence[str],
    scores: np.ndarray | None = None,
) -> dict[str, Any]:
    """Accuracy, macro-F1, confusion (rows are true classes) and each class's own figures.

    Macro-F1 is the mean over the classes that are present in `labels`.
    scikit-learn's take longer than a small network's epoch, and validation calls this every epoch.
    With `scores`, each class also has the area under its ROC curve and its average precision,
    whose means are `auc` and `mean_ap`.

    Labels and predictions of shape `[examples, classes]` are several to an example. There is then
    no confusion matrix, and an example is right only if all its labels are.
    """
    if labels.ndim == 2:
        present, named, confusion = labels.astype(bool), predictions.astype(bool), None
    else:
        present, named = (own[:, None] == np.arange(len(classes)) for own in (labels, predictions))
        counts = np.zeros((len(classes), len(classes)), int)
        np.add.at(counts, (labels, predictions), 1)
        confusion = counts.tolist()
    support = present.sum(0)
    by_class = precision_recall_f1((present & named).sum(0), named.sum(0), support)
    by_class["support"] = support
    result: dict[str, Any] = {
        "examples": len(labels),
        "accuracy": float((present == named).all(1).mean()),
        "macro_f1": float(by_class["f1"][support > 0].mean()),
        "confusion": confusion,
        "per_class": {
            name: {figure: values[index].item() for figure, values in by_class.items()}
            for index, name in enumerate(classes)
        },
    }
    if scores is not None:
        for index, own in enumerate(result["per_class"].values()):
            own.update(_ranking_scores(present[:, index], scores[:, index]))
        for mean, figure in (("auc", "auc"), ("mean_ap", "ap")):
            known = [own[figure] for own in result["per_class"].values() if own[figure] is not None]
            result[mean] = float(np.mean(known)) if known else None
    return result
