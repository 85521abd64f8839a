"""Scores from counts by group, and intervals from resampling the groups.

Clips of one vessel stand or fall together, so resampling clips would give too narrow an interval.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float

from uatr_jax.metrics import precision_recall_f1

Counts = Float[np.ndarray, "*b 3 classes"]
"""For each class: the hits, the predictions and the true examples."""

RESAMPLES = 1000
# With fewer groups than these, a resample is too much like the sample to say anything.
FEWEST_GROUPS, FEWEST_IN_A_CLASS = 6, 2


def tally(table: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """A row of flattened `Counts` for each `group`, from each example's `label` and `predicted`."""
    truth, said = (table[[key]].to_numpy() == np.array(classes) for key in ("label", "predicted"))
    return (
        pd.DataFrame(np.hstack([truth & said, said, truth]))
        .groupby(table["group"].to_numpy())
        .sum()
    )


def total(groups: pd.DataFrame) -> Counts:
    return groups.to_numpy().sum(0).reshape(3, -1)


def by_class(counts: Counts) -> dict[str, np.ndarray]:
    """NaN for a class that is not present, which the means then skip."""
    hits, said, true = np.moveaxis(counts, -2, 0)
    absent = np.where(true > 0, 0, np.nan)
    return {name: own + absent for name, own in precision_recall_f1(hits, said, true).items()}


def _mean(values: np.ndarray, axis: int) -> np.ndarray:
    return np.ma.masked_invalid(values).mean(axis, keepdims=True).filled(np.nan).squeeze(axis)


def scores(counts: Counts) -> dict[str, np.ndarray]:
    """Accuracy, and the means over classes of precision, recall and F1."""
    hits, _, true = np.moveaxis(counts.sum(-1), -1, 0)
    means = {name: _mean(values, -1) for name, values in by_class(counts).items()}
    return {"accuracy": hits / np.where(true, true, np.nan), **means}


def has_enough_groups(draws: Sequence[pd.DataFrame]) -> bool:
    groups = pd.concat(draws).groupby(level=0).sum()
    in_class = (groups.to_numpy().reshape(len(groups), 3, -1)[:, 2] > 0).sum(0)
    return (
        len(groups) >= FEWEST_GROUPS
        and in_class[in_class > 0].min(initial=len(groups)) >= FEWEST_IN_A_CLASS
    )


def resampled(draws: Sequence[pd.DataFrame], figure: str) -> Float[np.ndarray, " resamples"]:
    """The mean of `figure` over the draws, with both the groups and the draws resampled.

    The resamples depend only on the groups' names and the number of draws, so those of two
    variants on the same splits are paired.
    """
    names, rng = pd.concat(draws).index.unique().sort_values(), np.random.default_rng(0)
    weights = rng.multinomial(len(names), np.full(len(names), 1 / len(names)), RESAMPLES)
    values = np.stack(
        [
            scores(
                (weights[:, names.get_indexer(own.index)] @ own.to_numpy(float)).reshape(
                    RESAMPLES, 3, -1
                )
            )[figure]
            for own in draws
        ]
    )
    return _mean(np.take_along_axis(values, rng.integers(len(draws), size=values.shape), 0), 0)


def interval(resamples: np.ndarray) -> tuple[float, float]:
    low, high = np.nanpercentile(resamples, [2.5, 97.5])
    return float(low), float(high)
