"""What a detector's run keeps for its report to draw."""

from typing import NamedTuple

import numpy as np


class SceneSamples(NamedTuple):
    """Some test scenes with their boxes, and every test candidate's fate."""

    scenes: np.ndarray
    aspects: np.ndarray
    truth: np.ndarray
    found: np.ndarray
    scores: np.ndarray
    correct: np.ndarray


class CueSamples(NamedTuple):
    """The PSO detector's view of the first of those scenes."""

    cue_names: np.ndarray
    cue_maps: np.ndarray
    cue_weights: np.ndarray
    fused: np.ndarray
