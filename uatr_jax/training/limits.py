"""What a run needs to tell input that it cannot speak for, and its verdict on held-out examples."""

import dataclasses
from typing import Any, Self

import numpy as np

from uatr_jax import frontends
from uatr_jax.confidence import band, novelty
from uatr_jax.confidence.blank import is_blank
from uatr_jax.data.features import spread_sample
from uatr_jax.io.audio import DIGITAL_SILENCE_DB
from uatr_jax.training.evaluating import Trained

# How many examples stand for a set in what the limits are fitted to.
NOVELTY_SAMPLE, BAND_SAMPLE = 1024, 64
JUDGED_AT_ONCE = 256


def _summaries(trained: Trained, rows: np.ndarray) -> np.ndarray:
    return trained.features.map(novelty.summarise, trained.frontend.domain, rows)


def _band(trained: Trained, frontend: frontends.AudioFrontEnd) -> band.Band:
    dataset, train = trained.dataset, trained.split.rows("train")
    sources = trained.split.table["source"][train].unique()
    top_hz = min(frontend.top_hz, dataset.files["sample_rate"][sources].min() / 2)
    return band.fit(dataset.read(spread_sample(train, BAND_SAMPLE)), frontend.sample_rate, top_hz)


@dataclasses.dataclass(frozen=True)
class Limits:
    trained: Trained
    inputs: novelty.Neighbourhood
    embeddings: novelty.Neighbourhood

    @classmethod
    def fit(cls, trained: Trained, validation_embeddings: np.ndarray) -> Self:
        split = trained.split
        train = spread_sample(split.rows("train"), NOVELTY_SAMPLE)
        validation = spread_sample(split.rows("validation"), NOVELTY_SAMPLE)
        groups = split.table["group"][train].to_numpy(str)
        inputs = novelty.fit(_summaries(trained, train), groups, _summaries(trained, validation))
        held_out = spread_sample(validation_embeddings, NOVELTY_SAMPLE)
        return cls(trained, inputs, novelty.fit(trained.on(train).embedding, groups, held_out))

    def as_stored(self) -> dict[str, Any]:
        stored: dict[str, Any] = {"inputs": self.inputs, "embeddings": self.embeddings}
        if isinstance(frontend := self.trained.frontend, frontends.AudioFrontEnd):
            stored["band"] = _band(self.trained, frontend)
        return stored

    def _are_blank(self, rows: np.ndarray) -> np.ndarray:
        """Clips are read again only if they are faint enough."""
        dataset, blank = self.trained.dataset, np.zeros(len(rows), bool)
        suspect = np.full(len(rows), dataset.medium == "image")
        if dataset.medium == "audio":
            suspect = dataset.examples["level_db"].to_numpy()[rows] <= DIGITAL_SILENCE_DB
        if suspect.any():
            blank[suspect] = is_blank(dataset.read(rows[suspect]), dataset.medium)
        return blank

    def are_unknown(self, rows: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
        """What `predict` would say of these examples."""
        verdicts = []
        for start in range(0, len(rows), JUDGED_AT_ONCE):
            block = slice(start, start + JUDGED_AT_ONCE)
            distances = self.inputs(_summaries(self.trained, rows[block]))
            distances = np.maximum(distances, self.embeddings(embeddings[block]))
            verdicts.append((distances > 1) | self._are_blank(rows[block]))
        return np.concatenate(verdicts)
