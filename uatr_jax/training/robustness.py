"""What a trained classifier loses to noise, and to a hydrophone with another response."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from uatr_jax.data.features import Features, spread_sample
from uatr_jax.data.noise import Reader, with_noise
from uatr_jax.data.responses import RESPONSES, with_response
from uatr_jax.metrics import classification_scores
from uatr_jax.training.evaluating import Trained

# Altered examples are scored once, so their features are kept only this many at a time.
BLOCK = 512
RESPONSE_SAMPLE = 1024


@dataclasses.dataclass(frozen=True)
class Robustness:
    trained: Trained
    deterministic: bool

    def _predict_block(self, read: Reader, rows: np.ndarray) -> np.ndarray:
        trained = self.trained
        features = Features(
            lambda places: read(rows[places]),
            len(rows),
            trained.frontend,
            trained.features.layout,
            "host",
            self.deterministic,
        )
        labels = trained.dataset.labels[rows]
        return trained.evaluate(features, np.arange(len(rows)), labels).predicted

    def _predict(self, read: Reader, rows: np.ndarray) -> np.ndarray:
        blocks = np.split(rows, range(BLOCK, len(rows), BLOCK))
        return np.concatenate([self._predict_block(read, block) for block in blocks])

    def _scores(self, rows: np.ndarray, predicted: np.ndarray, *keys: str) -> dict[str, Any]:
        dataset = self.trained.dataset
        scores = classification_scores(dataset.labels[rows], predicted, dataset.classes)
        return {key: scores[key] for key in ("accuracy", "macro_f1", *keys)}

    def in_noise(self, snr_db: float, parts: Mapping[str, np.ndarray]) -> dict[str, Any]:
        noisy = with_noise(self.trained.dataset.read, snr_db)
        figures = {
            part: self._scores(rows, self._predict(noisy, rows), "confusion")
            for part, rows in parts.items()
        }
        return {"snr_db": snr_db, **figures}

    def to_responses(self, rows: np.ndarray, as_recorded: np.ndarray) -> list[dict[str, Any]]:
        """A row for the clips as they are, with the classes `as_recorded`, then one a response."""
        rows, as_recorded = (spread_sample(part, RESPONSE_SAMPLE) for part in (rows, as_recorded))
        read, rate = self.trained.dataset.read, self.trained.frontend.reading["sample_rate"]
        heard = {"as recorded": as_recorded}
        for name, response in RESPONSES.items():
            heard[name] = self._predict(with_response(read, response, rate), rows)
        return [
            {
                "response": name,
                **self._scores(rows, predicted, "examples"),
                "changed": float(np.mean(predicted != as_recorded)),
            }
            for name, predicted in heard.items()
        ]
