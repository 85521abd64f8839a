"""What a run needs to tell input that it cannot speak for, and its verdict on held-out examples."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from uatr_jax import frontends
from uatr_jax.confidence import band, detail, novelty
from uatr_jax.confidence.blank import is_blank
from uatr_jax.confidence.detail import Detail
from uatr_jax.data.features import spread_sample
from uatr_jax.io.audio import DIGITAL_SILENCE_DB
from uatr_jax.training.evaluating import Trained
from uatr_jax.training.robustness import Robustness

# How many examples stand for a set in what the limits are fitted to.
NOVELTY_SAMPLE, BAND_SAMPLE = 1024, 64
JUDGED_AT_ONCE, RESPONSES_TRIED = 256, 32
# The macro-F1 that other responses may cost on average, in a model that holds under them.
MOST_LOST = 0.1


def _summaries(trained: Trained, rows: np.ndarray) -> np.ndarray:
    return trained.features.map(novelty.summarise, trained.frontend.domain, rows)


def _details(trained: Trained, rows: np.ndarray) -> np.ndarray:
    if trained.frontend.domain != "audio" or trained.frontend.rank != 3:
        return np.ones((len(rows), 1), np.float32)  # As `measure` gives, with nothing to compile.
    return trained.features.map(detail.measure, trained.frontend.domain, rows)


def holds_under(responses: Sequence[Mapping[str, Any]]) -> bool:
    """Whether a model can be trusted on another hydrophone, by its `Robustness.to_responses`."""
    as_recorded, *others = (row["macro_f1"] for row in responses)
    return bool(as_recorded - np.mean(others) <= MOST_LOST)


def shifts_by_response(robustness: Robustness) -> dict[str, np.ndarray]:
    """How far other hydrophones move some training clips' inputs and embeddings."""
    trained = robustness.trained
    rows = spread_sample(trained.split.rows("train"), RESPONSES_TRIED)
    features, embeddings = robustness.through_random_responses(rows)
    summaries = features.map(novelty.summarise, trained.frontend.domain, np.arange(len(rows)))
    return {
        "inputs": summaries - _summaries(trained, rows),
        "embeddings": embeddings - trained.on(rows).embedding,
    }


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
    detail: Detail

    @classmethod
    def fit(
        cls, trained: Trained, validation_embeddings: np.ndarray, shifts: Mapping[str, np.ndarray]
    ) -> Self:
        """What lies within any `shifts_by_response` of the training set counts as known too."""
        split = trained.split
        train = spread_sample(split.rows("train"), NOVELTY_SAMPLE)
        validation = spread_sample(split.rows("validation"), NOVELTY_SAMPLE)

        def around(name: str, known: np.ndarray, held_out: np.ndarray) -> novelty.Neighbourhood:
            groups = split.table["group"][train].factorize()[0]
            if name in shifts:
                known, groups = novelty.with_shifted_copies(known, groups, shifts[name])
            return novelty.fit(known, groups, held_out)

        held_out_embeddings = spread_sample(validation_embeddings, NOVELTY_SAMPLE)
        return cls(
            trained,
            around("inputs", _summaries(trained, train), _summaries(trained, validation)),
            around("embeddings", trained.on(train).embedding, held_out_embeddings),
            detail.fit(_details(trained, np.concatenate([train, validation]))),
        )

    def as_stored(self) -> dict[str, Any]:
        stored = {name: getattr(self, name) for name in ("inputs", "embeddings", "detail")}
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
            own = rows[start : start + JUDGED_AT_ONCE]
            strangeness = [
                self.inputs(_summaries(self.trained, own)),
                self.embeddings(embeddings[start : start + JUDGED_AT_ONCE]),
                self.detail(_details(self.trained, own)),
            ]
            verdicts.append((np.max(strangeness, axis=0) > 1) | self._are_blank(own))
        return np.concatenate(verdicts)
