"""Simple classifiers, cross-validated: what a dataset gives away without a network."""

import math

import numpy as np
import pandas as pd

from uatr_jax import frontends
from uatr_jax.data.dataset import Dataset
from uatr_jax.data.feature_tables import CHUNK
from uatr_jax.data.stratify import deal
from uatr_jax.process import side_effects
from uatr_jax.process.console import progress
from uatr_jax.reporting import tallies

with side_effects.undone():
    from sklearn.base import ClassifierMixin
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from threadpoolctl import threadpool_limits

FOLDS = 5
IMAGE_SIZE = (64, 64)
MOST_VALUES = 2048


def _pooled(features: np.ndarray) -> np.ndarray:
    """Each example as a vector, with neighbouring values averaged if they are too many."""
    values = features.reshape(len(features), -1)
    run = math.ceil(values.shape[1] / MOST_VALUES)
    return values[:, : values.shape[1] // run * run].reshape(len(values), -1, run).mean(2)


def plain_features(dataset: Dataset, rows: np.ndarray) -> tuple[str, np.ndarray, ClassifierMixin]:
    """The baseline's name, its features of `rows`, and its classifier."""
    chunks = progress("Features", np.split(rows, range(CHUNK, len(rows), CHUNK)))
    if dataset.medium == "audio":
        mel = frontends.build("mel_vector", sample_rate=dataset.sample_rate)
        levels = np.concatenate([mel(dataset.read(chunk)) for chunk in chunks])
        model = make_pipeline(StandardScaler(), KNeighborsClassifier(1))
        return "The nearest neighbour on mean log-mel", levels, model
    if dataset.medium == "features":
        model = make_pipeline(StandardScaler(), KNeighborsClassifier(1))
        values = np.concatenate([_pooled(dataset.read(chunk)) for chunk in chunks])
        return "The nearest neighbour on the features", values, model
    from skimage.feature import hog

    crops = (crop for chunk in chunks for crop in dataset.read(chunk).mean(-1))
    gradients = np.stack([hog(crop, cells_per_block=(2, 2)) for crop in crops])
    model = LogisticRegression(class_weight="balanced", max_iter=1000)
    return "HOG with logistic regression", gradients, model


def forest() -> ClassifierMixin:
    return RandomForestClassifier(40, min_samples_leaf=2, class_weight="balanced", random_state=0)


def cross_validate(
    model: ClassifierMixin, x: np.ndarray, table: pd.DataFrame, together: list[str], title: str
) -> pd.DataFrame:
    """`table` with each row `predicted` by a model that saw no row of the same `together`."""
    units = table.groupby(together).ngroup().to_numpy()
    # As numbers: scikit-learn's class weights fail on names that are digits.
    classes, labels = np.unique(table["label"].to_numpy(str), return_inverse=True)
    counts = pd.crosstab(units, labels).to_numpy()
    folds = deal(counts, [1] * FOLDS, np.random.default_rng(0))[units]
    predicted = np.full(len(table), -1)
    for fold in progress(title, np.unique(folds), unit="fold"):
        known = labels[folds != fold]
        if len(set(known)) > 1:
            # On a busy machine, threads that wait for each other make these small fits crawl.
            with threadpool_limits(1):
                model.fit(x[folds != fold], known)
                predicted[folds == fold] = model.predict(x[folds == fold])
        elif len(known):
            predicted[folds == fold] = known[0]
    return table.assign(predicted=np.append(classes, "")[predicted])


def scores(predicted: pd.DataFrame) -> tuple[dict[str, float], pd.DataFrame]:
    """And the counts by group."""
    groups = tallies.tally(predicted, sorted(set(predicted["label"])))
    return {name: float(own) for name, own in tallies.scores(tallies.total(groups)).items()}, groups
