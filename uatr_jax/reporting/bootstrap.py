"""Intervals from resampling groups: the cluster bootstrap.

Clips of one vessel stand or fall together, so resampling clips would give too narrow an interval.
"""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float

Weights = Float[np.ndarray, "resamples groups"]
"""How many times each group was drawn."""
Statistic = Callable[[Weights], Float[np.ndarray, "resamples ..."]]

RESAMPLES = 1000
# With fewer groups than these, a resample is too much like the sample to say anything.
FEWEST_GROUPS, FEWEST_IN_A_CLASS = 6, 2
# So many values, in all the resamples that are scored at once, stay in the processor's cache.
_VALUES_AT_ONCE = 500_000


def mean(values: np.ndarray, axis: int) -> np.ndarray:
    """Of those that are not NaN."""
    return np.ma.masked_invalid(values).mean(axis, keepdims=True).filled(np.nan).squeeze(axis)


def resampled(
    draws: Sequence[tuple[pd.Index, Statistic]], size: int
) -> Float[np.ndarray, "resamples ..."]:
    """The mean of a statistic over draws of the split, with the groups and the draws resampled.

    Each draw is its groups and its statistic, which works on about `size` values a resample. The
    resamples depend only on the groups' names and the number of draws, so those of two variants
    on the same splits are paired.
    """
    names = pd.Index(np.concatenate([groups for groups, _ in draws])).unique().sort_values()
    places = [names.get_indexer(groups) for groups, _ in draws]
    rng, chances = np.random.default_rng(0), np.full(len(names), 1 / len(names))
    at_once, blocks = max(_VALUES_AT_ONCE // max(size, len(names)), 1), []
    for start in range(0, RESAMPLES, at_once):
        weights = rng.multinomial(len(names), chances, min(at_once, RESAMPLES - start)) * 1.0
        blocks.append(
            [score(weights[:, own]) for own, (_, score) in zip(places, draws, strict=True)]
        )
    values: np.ndarray = np.concatenate(blocks, axis=1)
    chosen = rng.integers(len(draws), size=(len(draws), RESAMPLES))
    return mean(values[chosen, np.arange(RESAMPLES)], 0)


def interval(resamples: Float[np.ndarray, " resamples"]) -> tuple[float, float]:
    """The middle 95%."""
    low, high = np.nanpercentile(resamples, [2.5, 97.5])
    return float(low), float(high)
