"""Scales logits so that a confidence of 0.8 is right four times in five, on validation."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Calibration(NamedTuple):
    """One gain and shift for all classes, so the predicted class never changes."""

    gain: np.ndarray = np.ones((), np.float32)
    shift: np.ndarray = np.zeros((), np.float32)
    """Has no effect on a softmax."""

    def __call__(self, logits: Any) -> Any:
        return self.gain * logits + self.shift


def fit(logits: np.ndarray, labels: np.ndarray, scores: Callable[[Any], Any]) -> Calibration:
    """Minimises the log loss of the top score as a forecast that the top class is right."""
    from scipy import optimize

    right = logits.argmax(1) == labels
    # Platt's targets, or a small validation part without a mistake would license certainty.
    targets = np.where(right, (right.sum() + 1) / (right.sum() + 2), 1 / ((~right).sum() + 2))

    def at(point: np.ndarray) -> Calibration:
        return Calibration(np.exp(point[0], dtype=np.float32), point[1].astype(np.float32))

    def loss(point: np.ndarray) -> float:
        confidence = np.asarray(scores(at(point)(logits)), float).max(1).clip(1e-6, 1 - 1e-6)
        fit = -np.mean(targets * np.log(confidence) + (1 - targets) * np.log1p(-confidence))
        return fit + 1e-4 * point @ point

    # A grid first, because a clipped loss is flat where the logits are extreme.
    start = min((np.array([gain, 0.0]) for gain in np.arange(-6, 4.1, 0.5)), key=loss)
    simplex = start + np.array([[0, 0], [0.3, 0], [0, 0.5]])
    return at(
        optimize.minimize(loss, start, method="Nelder-Mead", options={"initial_simplex": simplex}).x
    )
