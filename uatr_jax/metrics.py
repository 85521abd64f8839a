"""Precision, recall and F1, and the scores of a classifier."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from uatr_jax.process import side_effects


def precision_recall_f1(hits: Any, predicted: Any, true: Any) -> dict[str, np.ndarray]:
    """From counts, or arrays of them. A figure with nothing to divide by is 0."""
    return {
        "precision": hits / np.maximum(predicted, 1),
        "recall": hits / np.maximum(true, 1),
        "f1": 2 * hits / np.maximum(predicted + true, 1),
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
    With `scores` there is also the area under each class's ROC curve, and `auc`, their mean.
    """
    confusion = np.zeros((len(classes), len(classes)), int)
    np.add.at(confusion, (labels, predictions), 1)
    hits, support, predicted = confusion.diagonal(), confusion.sum(1), confusion.sum(0)
    by_class = precision_recall_f1(hits, predicted, support) | {"support": support}
    result: dict[str, Any] = {
        "examples": len(labels),
        "accuracy": float(hits.sum() / len(labels)),
        "macro_f1": float(by_class["f1"][support > 0].mean()),
        "confusion": confusion.tolist(),
        "per_class": {
            name: {figure: values[index].item() for figure, values in by_class.items()}
            for index, name in enumerate(classes)
        },
    }
    if scores is not None:
        with side_effects.undone():
            from sklearn.metrics import roc_auc_score  # Slow to import.

        areas = {
            name: float(roc_auc_score(labels == index, scores[:, index]))
            for index, name in enumerate(classes)
            if 0 < support[index] < len(labels)
        }
        result["auc"] = float(np.mean(list(areas.values()))) if areas else None
        for name, own in result["per_class"].items():
            own["auc"] = areas.get(name)
    return result
