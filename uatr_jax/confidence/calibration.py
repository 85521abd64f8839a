"""Scales logits so that a confidence of 0.8 is right four times in five, on validation."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# Of logits with a deviation of 1. Scores keep their order even if validation sees no sense in it.
LEAST_GAIN = 0.1


class Calibration(NamedTuple):
    """One gain and shift for all classes, so the predicted class never changes.

    With several labels to an example, each class has a shift of its own.
    """

    gain: np.ndarray = np.ones((), np.float32)
    shift: np.ndarray = np.zeros((), np.float32)
    """Has no effect on a softmax."""

    def __call__(self, logits: Any) -> Any:
        return self.gain * logits + self.shift


def _platt_targets(happened: np.ndarray) -> np.ndarray:
    """Short of 0 and 1, or a small validation set without a mistake would license certainty."""
    times, other_times = happened.sum(0), (~happened).sum(0)
    return np.where(happened, (times + 1) / (times + 2), 1 / (other_times + 2))


def fit_each_class(logits: np.ndarray, labels: np.ndarray) -> Calibration:
    """Minimises the log loss of each class's sigmoid as a forecast that the class is present.

    The classes share the gain, since a rare one has too few examples to give its own.
    """
    from scipy import optimize, special

    targets, spread = _platt_targets(labels.astype(bool)), logits.std(dtype=float) + 1e-12
    standard = logits / spread

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        calibrated = point[0] * standard + point[1:]
        errors = special.expit(calibrated) - targets
        loss = np.sum(np.logaddexp(0, calibrated) - targets * calibrated)
        return loss, np.append(np.sum(errors * standard), errors.sum(0))

    classes = labels.shape[1]
    bounds = [(LEAST_GAIN, None)] + [(None, None)] * classes
    start = np.append(1.0, np.zeros(classes))
    found = optimize.minimize(loss_and_gradient, start, jac=True, bounds=bounds).x
    return Calibration(np.asarray(found[0] / spread, np.float32), found[1:].astype(np.float32))


def fit(logits: np.ndarray, labels: np.ndarray, scores: Callable[[Any], Any]) -> Calibration:
    """Minimises the log loss of the top score as a forecast that the top class is right."""
    from scipy import optimize

    targets = _platt_targets(logits.argmax(1) == labels)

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
