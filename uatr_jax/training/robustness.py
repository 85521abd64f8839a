"""What a trained classifier loses to noise, and to a hydrophone with another response."""

import dataclasses
import weakref
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from uatr_jax.data.features import Features, spread_sample
from uatr_jax.data.noise import Reader, with_noise
from uatr_jax.data.responses import (
    RESPONSES,
    rows_through_responses,
    with_random_responses,
    with_responses,
)
from uatr_jax.frontends import FrontEnd
from uatr_jax.metrics import classification_scores
from uatr_jax.training.evaluating import Evaluation, Trained

# The features of altered examples are computed and scored this many at a time.
BLOCK = 512
RESPONSE_SAMPLE = 256
# If a dataset's features are as small as this, the altered ones are kept for a sweep's next runs.
MOST_SHARED_BYTES = 50e6

_SHARED: weakref.WeakKeyDictionary[Features, dict[Hashable, dict[int, np.ndarray]]]
_SHARED = weakref.WeakKeyDictionary()
"""By alteration and row, for as long as runs share the features of the examples as they are."""


@dataclasses.dataclass(frozen=True)
class Robustness:
    trained: Trained
    decide: Callable[[np.ndarray], np.ndarray]
    """From logits to the predicted classes."""
    deterministic: bool

    def _compute(self, read: Reader, rows: np.ndarray, frontend: FrontEnd | None) -> Features:
        layout = self.trained.features.layout
        return Features(
            lambda places: read(rows[places]),
            len(rows),
            frontend,
            layout,
            "host",
            self.deterministic,
        )

    def _features(self, alteration: Hashable, read: Reader, rows: np.ndarray) -> Features:
        frontend, clean = self.trained.frontend, self.trained.features
        is_large = len(self.trained.dataset.labels) * clean.layout.row_bytes > MOST_SHARED_BYTES
        if is_large or clean.layout.packing:  # Packing them again would round them again.
            return self._compute(read, rows, frontend)
        known = _SHARED.setdefault(clean, {}).setdefault(alteration, {})
        if new := [row for row in rows.tolist() if row not in known]:
            computed = self._compute(read, np.array(new), frontend).take(np.arange(len(new)))
            known.update(zip(new, computed, strict=True))
        return self._compute(lambda own: np.stack([known[row] for row in own]), rows, None)

    def _evaluate(self, features: Features, examples: int) -> Evaluation[np.ndarray]:
        # Only the loss would read the labels.
        any_labels = np.zeros((examples, *self.trained.dataset.labels.shape[1:]), np.int32)
        return self.trained.evaluate(features, np.arange(examples), any_labels)

    def _predict(self, alteration: Hashable, read: Reader, rows: np.ndarray) -> np.ndarray:
        blocks = np.split(rows, range(BLOCK, len(rows), BLOCK))
        found = (self._evaluate(self._features(alteration, read, own), len(own)) for own in blocks)
        return np.concatenate([self.decide(evaluation.logits) for evaluation in found])

    def through_random_responses(self, rows: np.ndarray) -> tuple[Features, np.ndarray]:
        """The features and embeddings of a few clips, each as another hydrophone would hear it."""
        read, rate = self.trained.dataset.read, self.trained.frontend.reading["sample_rate"]
        features = self._features("random responses", with_random_responses(read, rate), rows)
        return features, self._evaluate(features, len(rows)).embedding

    def _scores(self, rows: np.ndarray, predicted: np.ndarray, *keys: str) -> dict[str, Any]:
        dataset = self.trained.dataset
        scores = classification_scores(dataset.labels[rows], predicted, dataset.classes)
        return {key: scores[key] for key in ("accuracy", "macro_f1", *keys)}

    def in_noise(self, snr_db: float, parts: Mapping[str, np.ndarray]) -> dict[str, Any]:
        noisy = with_noise(self.trained.dataset.read, snr_db)
        figures = {
            part: self._scores(rows, self._predict(snr_db, noisy, rows), "confusion")
            for part, rows in parts.items()
        }
        return {"snr_db": snr_db, **figures}

    def to_responses(self, rows: np.ndarray, as_recorded: np.ndarray) -> list[dict[str, Any]]:
        """A row for the clips as they are, with the classes `as_recorded`, then one a response."""
        rows, as_recorded = (spread_sample(part, RESPONSE_SAMPLE) for part in (rows, as_recorded))
        read, rate = self.trained.dataset.read, self.trained.frontend.reading["sample_rate"]
        numbers = rows_through_responses(rows)
        filtered = self._predict("responses", with_responses(read, rate), numbers.ravel())
        heard = {"as recorded": as_recorded}
        by_response = filtered.reshape(*numbers.shape, *filtered.shape[1:]).swapaxes(0, 1)
        heard.update(zip(RESPONSES, by_response, strict=True))
        return [
            {
                "response": name,
                **self._scores(rows, predicted, "examples"),
                "changed": float((predicted != as_recorded).reshape(len(rows), -1).any(1).mean()),
            }
            for name, predicted in heard.items()
        ]
