"""What a run keeps for its report to draw."""

from typing import NamedTuple

import numpy as np


class Samples(NamedTuple):
    """Test embeddings, and the features of one test example a class."""

    embeddings: np.ndarray
    embedding_labels: np.ndarray
    features: np.ndarray
    feature_labels: np.ndarray
    channel_names: np.ndarray


class Errors(NamedTuple):
    """The worst errors on the test set; or, if there were none, the closest calls."""

    sources: np.ndarray
    starts_s: np.ndarray
    labels: np.ndarray
    predicted: np.ndarray
    at_issue: np.ndarray
    """The class that was named; with several labels, the one whose score was furthest off."""
    scores: np.ndarray
    """Of that class."""
    features: np.ndarray
    saliency: np.ndarray
    """For the first few: how much each cell of the features, in all channels, spoke for it."""
    sounds: np.ndarray
    """16-bit, at the run's sample rate and one peak level. Other media have no samples."""
