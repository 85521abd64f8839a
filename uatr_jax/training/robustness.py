"""What a trained classifier loses to noise, and to a hydrophone with another response."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from uatr_jax.config import TrainSettings
from uatr_jax.data.features import Features, spread_sample
from uatr_jax.data.noise import Reader, with_noise
from uatr_jax.data.responses import RESPONSES, with_response
from uatr_jax.data.source import Source
from uatr_jax.frontends import FrontEnd
from uatr_jax.metrics import classification_scores
from uatr_jax.training.state import Weights
from uatr_jax.training.trainer import Trainer

# Altered examples are scored once, so their features are kept only this many at a time.
BLOCK = 512
RESPONSE_SAMPLE = 1024


@dataclasses.dataclass(frozen=True)
class Robustness:
    trainer: Trainer
    weights: Weights
    source: Source
    frontend: FrontEnd
    settings: TrainSettings

    def _predict_block(self, read: Reader, rows: np.ndarray) -> np.ndarray:
        features = Features(
            lambda places: read(rows[places]),
            len(rows),
            self.frontend,
            self.trainer.features.layout,
            "host",
            self.settings.deterministic,
        )
        own = dataclasses.replace(self.trainer, features=features, labels=self.trainer.labels[rows])
        return own.evaluate(self.weights, np.arange(len(rows)), final=True).predicted

    def _predict(self, read: Reader, rows: np.ndarray) -> np.ndarray:
        blocks = np.split(rows, range(BLOCK, len(rows), BLOCK))
        return np.concatenate([self._predict_block(read, block) for block in blocks])

    def _scores(self, rows: np.ndarray, predicted: np.ndarray, *keys: str) -> dict[str, Any]:
        scores = classification_scores(self.trainer.labels[rows], predicted, self.source.classes)
        return {key: scores[key] for key in ("accuracy", "macro_f1", *keys)}

    def in_noise(self, snr_db: float, parts: Mapping[str, np.ndarray]) -> dict[str, Any]:
        noisy = with_noise(self.source.read, snr_db)
        figures = {
            part: self._scores(rows, self._predict(noisy, rows), "confusion")
            for part, rows in parts.items()
        }
        return {"snr_db": snr_db, **figures}

    def to_responses(self, rows: np.ndarray, as_recorded: np.ndarray) -> list[dict[str, Any]]:
        """A row for the clips as they are, with the classes `as_recorded`, then one a response."""
        rows, as_recorded = (spread_sample(part, RESPONSE_SAMPLE) for part in (rows, as_recorded))
        rate, heard = self.frontend.reading["sample_rate"], {"as recorded": as_recorded}
        for name, response in RESPONSES.items():
            heard[name] = self._predict(with_response(self.source.read, response, rate), rows)
        return [
            {
                "response": name,
                **self._scores(rows, predicted, "examples"),
                "changed": float(np.mean(predicted != as_recorded)),
            }
            for name, predicted in heard.items()
        ]
