"""How often each training example is drawn, and in what order."""

import numpy as np
import pandas as pd


def weights(train: pd.DataFrame, by_class: float, by_group: float) -> np.ndarray | None:
    """At 1, each class is drawn equally often, and each group within its class. None if at 0."""
    if not (by_class or by_group):
        return None
    labels = train["label"]
    within = train.groupby(["label", "group"])["label"].transform("size") ** -float(by_group)
    within /= within.groupby(labels).transform("mean")
    return (within * labels.groupby(labels).transform("size") ** -float(by_class)).to_numpy()


def epoch_order(rows: np.ndarray, weights: np.ndarray | None, seed: int, epoch: int) -> np.ndarray:
    rng = np.random.default_rng([seed, epoch])
    places = rng.permutation(len(rows))
    if weights is not None:
        # Evenly spaced draws, so that each example comes as near its due as it can.
        due = np.cumsum(weights[places])
        draws = (np.arange(len(due)) + rng.random()) * due[-1] / len(due)
        places = rng.permutation(places[np.searchsorted(due, draws)])
    return rows[places]
