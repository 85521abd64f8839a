"""Accuracy, precision, recall and F1 from counts by group."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from uatr_jax.data import label_sets
from uatr_jax.metrics import precision_recall_f1
from uatr_jax.reporting import bootstrap

Counts = Float[np.ndarray, "*b 3 classes"]
"""For each class: the hits, the predictions and the true examples."""


def named_in(
    cells: pd.Series, classes: Sequence[str], multi_label: bool
) -> Bool[np.ndarray, "examples classes"]:
    """Only in a multi-label run does a semicolon part two names."""
    if multi_label:
        return label_sets.as_matrix(cells, classes)
    return cells.to_numpy()[:, None] == np.array(classes)


def _by_group(table: pd.DataFrame, truth: np.ndarray, said: np.ndarray) -> pd.DataFrame:
    counts = pd.DataFrame(np.hstack([truth & said, said, truth]))
    return counts.groupby(table["group"].to_numpy()).sum()


def tally(table: pd.DataFrame, classes: Sequence[str], multi_label: bool = False) -> pd.DataFrame:
    """A row of flattened `Counts` for each `group`, from each example's `label` and `predicted`."""
    truth, said = (named_in(table[key], classes, multi_label) for key in ("label", "predicted"))
    return _by_group(table, truth, said)


def exact_matches(table: pd.DataFrame) -> pd.DataFrame:
    """A tally whose accuracy is the share of examples with their whole set of labels right."""
    is_right = (table["label"] == table["predicted"]).to_numpy()[:, None]
    return _by_group(table, np.ones_like(is_right), is_right)


def of_scenes(scenes: Sequence[Mapping[str, object]]) -> pd.DataFrame:
    """A detector's tally, with targets of any class as its one class."""
    table = pd.DataFrame(scenes)
    return table[["found", "boxes", "targets"]].astype(int).groupby(table["group"]).sum()


def total(groups: pd.DataFrame) -> Counts:
    return groups.to_numpy().sum(0).reshape(3, -1)


def by_class(counts: Counts) -> dict[str, np.ndarray]:
    """NaN for a class that is not present, which the means then skip."""
    hits, said, true = np.moveaxis(counts, -2, 0)
    absent = np.where(true > 0, 0, np.nan)
    return {name: own + absent for name, own in precision_recall_f1(hits, said, true).items()}


def scores(counts: Counts) -> dict[str, np.ndarray]:
    """Accuracy, and the means over classes of precision, recall and F1."""
    hits, _, true = np.moveaxis(counts.sum(-1), -1, 0)
    means = {name: bootstrap.mean(values, -1) for name, values in by_class(counts).items()}
    return {"accuracy": hits / np.where(true, true, np.nan), **means}


def classes_with_enough_groups(draws: Sequence[pd.DataFrame]) -> Bool[np.ndarray, " classes"]:
    """Those whose own figures can have an interval."""
    groups = pd.concat(draws).groupby(level=0).sum()
    in_class = (groups.to_numpy().reshape(len(groups), 3, -1)[:, 2] > 0).sum(0)
    return (in_class >= bootstrap.FEWEST_IN_A_CLASS) & (len(groups) >= bootstrap.FEWEST_GROUPS)


def has_enough_groups(draws: Sequence[pd.DataFrame]) -> bool:
    """Whether a figure over all the classes that are present can have an interval."""
    is_present = total(pd.concat(draws))[2] > 0
    return bool(is_present.any() and classes_with_enough_groups(draws)[is_present].all())


def resampled(draws: Sequence[pd.DataFrame], figure: str) -> Float[np.ndarray, " resamples"]:
    """One of `scores`, as `bootstrap.resampled` gives it."""

    def statistic(groups: pd.DataFrame) -> bootstrap.Statistic:
        counts = groups.to_numpy(float)
        return lambda weights: scores((weights @ counts).reshape(len(weights), 3, -1))[figure]

    return bootstrap.resampled([(own.index, statistic(own)) for own in draws], draws[0].shape[1])
