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
