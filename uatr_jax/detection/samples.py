"""What a detector's run keeps for its report to draw."""

from typing import NamedTuple

import numpy as np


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
