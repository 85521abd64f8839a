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


class DetectorSamples(NamedTuple):
    """Some test scenes with their boxes, the cues of the first, and every test candidate's fate."""

    scenes: np.ndarray
    aspects: np.ndarray
    truth: np.ndarray
    found: np.ndarray
    cue_names: np.ndarray
    cue_maps: np.ndarray
    cue_weights: np.ndarray
    fused: np.ndarray
    scores: np.ndarray
    correct: np.ndarray
