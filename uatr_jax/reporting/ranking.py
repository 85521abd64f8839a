"""How well scores rank each class's examples above the rest: average precision, and curves."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy import sparse

from uatr_jax.process import side_effects
from uatr_jax.reporting import bootstrap, tallies

with side_effects.undone():
    from sklearn.metrics import roc_curve

GRID = np.linspace(0, 1, 401)
"""The false positive rates, or the recalls, at which curves are read so as to be averaged."""


class Curves(NamedTuple):
    """On `GRID`. A class without both positive and negative examples has NaN."""

    roc: Float[np.ndarray, "classes grid"]
    precision: Float[np.ndarray, "classes grid"]


def precision_on_grid(recall: np.ndarray, precision: np.ndarray) -> Float[np.ndarray, " grid"]:
    """At the first threshold that reaches each recall, and 0 at one that is never reached."""
    return np.append(precision, 0)[np.searchsorted(recall, np.maximum(GRID - 1e-9, 1e-9))]


class Ranking:
    """The rows of `predictions.csv`, from one run or from the folds of one draw of the split."""

    def __init__(self, table: pd.DataFrame, classes: Sequence[str], multi_label: bool) -> None:
        self.truth = tallies.named_in(table["label"], classes, multi_label)
        self.scores = table.filter(regex="^p_").to_numpy(float)
        self._places, self.groups = pd.factorize(table["group"])
        self._sizes = np.bincount(self._places)

    def _steps(
        self, truth: Bool[np.ndarray, " examples"], scores: Float[np.ndarray, " examples"]
    ) -> tuple[sparse.csr_array, sparse.csr_array]:
        """`[thresholds, groups]`: the hits, and all the examples, that each threshold lets in.

        Recall rises only at the scores of positive examples, so those are the thresholds.
        """
        falling = np.unique(-scores[truth])
        step, shape = np.searchsorted(falling, -scores), (len(falling), len(self.groups))

        def counts(chosen: np.ndarray) -> sparse.csr_array:
            cells = step[chosen], self._places[chosen]
            return sparse.csr_array((np.ones(chosen.sum()), cells), shape)

        return counts(truth), counts(step < len(falling))

    @functools.cached_property
    def _steps_by_class(self) -> list[tuple[sparse.csr_array, sparse.csr_array]]:
        return [self._steps(*own) for own in zip(self.truth.T, self.scores.T, strict=True)]

    def _weighted(self, weights: bootstrap.Weights) -> Float[np.ndarray, "resamples figures"]:
        """scikit-learn's `average_precision_score`, for many `sample_weight`s at once."""
        columns, each = np.ascontiguousarray(weights.T), []
        everything = self._sizes @ columns
        for hits, examples in self._steps_by_class:
            gained = hits @ columns
            precision = gained.cumsum(0) / np.maximum((examples @ columns).cumsum(0), 1)
            positives = gained.sum(0)
            is_defined = (positives > 0) & (positives < everything)
            each.append((gained * precision).sum(0) / np.where(is_defined, positives, np.nan))
        by_class = np.column_stack(each)
        return np.column_stack([by_class, bootstrap.mean(by_class, 1)])

    def average_precision(self) -> Float[np.ndarray, " figures"]:
        """Each class's, and last their mean. A class in no example, or in all, has NaN."""
        return self._weighted(np.ones((1, len(self.groups))))[0]

    @functools.cached_property
    def curves(self) -> Curves:
        curves = Curves(*np.full((2, self.truth.shape[1], len(GRID)), np.nan))
        for index, (truth, scores) in enumerate(zip(self.truth.T, self.scores.T, strict=True)):
            if truth.any() and not truth.all():
                false_rate, recall, _ = roc_curve(truth, scores, drop_intermediate=False)
                hits, false_alarms = recall * truth.sum(), false_rate * (~truth).sum()
                curves.roc[index] = np.interp(GRID, false_rate, recall)
                precision = hits / np.maximum(hits + false_alarms, 1)
                curves.precision[index] = precision_on_grid(recall, precision)
        return curves


def average_precision(draws: Sequence[Ranking]) -> Float[np.ndarray, " figures"]:
    """The mean over the draws of `Ranking.average_precision`."""
    return bootstrap.mean(np.array([own.average_precision() for own in draws]), 0)


def resampled(draws: Sequence[Ranking]) -> Float[np.ndarray, "resamples figures"]:
    size = max(own.truth.sum(0).max() for own in draws)
    return bootstrap.resampled([(own.groups, own._weighted) for own in draws], size)
