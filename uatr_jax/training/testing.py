"""Fits a trained classifier's confidence on validation, and scores it on the test part."""

import functools
from typing import Any

import jax
import numpy as np

from uatr_jax import frontends
from uatr_jax.confidence import band, calibration, novelty
from uatr_jax.config import Settings
from uatr_jax.data.features import in_rows_of, spread_sample
from uatr_jax.inference.scoring import Scoring
from uatr_jax.metrics import classification_scores
from uatr_jax.process.console import say
from uatr_jax.runs import RunDir
from uatr_jax.training import largest_class, samples
from uatr_jax.training.evaluating import Trained
from uatr_jax.training.robustness import Robustness

# How many examples stand for a part in what confidence is fitted to.
NOVELTY_SAMPLE, BAND_SAMPLE = 1024, 64
SCORED_PARTS, SCORED_AT_ONCE = ("validation", "test"), 1024

_block_scores = jax.jit(Scoring.scores, static_argnums=0)


def _scores(
    scoring: Scoring, logits: np.ndarray, calibrated: calibration.Calibration | None = None
) -> np.ndarray:
    """In blocks of one size, or each fold would compile them again."""
    blocks = logits[in_rows_of(np.arange(len(logits)), SCORED_AT_ONCE)]
    scores = [_block_scores(scoring, block, calibrated) for block in blocks]
    return np.concatenate(scores)[: len(logits)]


def _fit_limits(trained: Trained, embeddings: np.ndarray) -> dict[str, Any]:
    """What `predict` needs to tell input that the run cannot speak for.

    `embeddings` are those of the validation part.
    """
    dataset, split, frontend = trained.dataset, trained.split, trained.frontend
    train, validation = (
        spread_sample(split.rows(part), NOVELTY_SAMPLE) for part in ("train", "validation")
    )
    groups = split.table["group"][train].to_numpy(str)
    summarise = functools.partial(trained.features.map, novelty.summarise, frontend.domain)
    limits: dict[str, Any] = {
        "inputs": novelty.fit(summarise(train), groups, summarise(validation)),
        "embeddings": novelty.fit(
            trained.on(train).embedding, groups, spread_sample(embeddings, NOVELTY_SAMPLE)
        ),
    }
    if isinstance(frontend, frontends.AudioFrontEnd):
        recorded_at = dataset.files["sample_rate"][
            split.table["source"][split.rows("train")].unique()
        ]
        top_hz = min(frontend.top_hz, recorded_at.min() / 2)
        clips = dataset.read(spread_sample(train, BAND_SAMPLE))
        limits["band"] = band.fit(clips, frontend.sample_rate, top_hz)
    return limits


def calibrate_and_test(
    trained: Trained, scoring: Scoring, settings: Settings, run: RunDir
) -> dict[str, Any]:
    """Writes the run's confidence, samples and predictions, and gives its scores."""
    labels, classes, split = trained.dataset.labels, trained.dataset.classes, trained.split
    rows = {part: split.rows(part) for part in SCORED_PARTS}
    found = {part: trained.on(own) for part, own in rows.items()}
    calibrated = calibration.fit(
        found["validation"].logits, labels[rows["validation"]], functools.partial(_scores, scoring)
    )
    limits = _fit_limits(trained, found["validation"].embedding)
    run.write_arrays("confidence", {"calibration": calibrated} | limits)
    run.write_arrays("samples", samples.of_test_part(trained, rows["test"], found["test"]))
    result: dict[str, Any] = {}
    for part, own in rows.items():
        scores, predicted = _scores(scoring, found[part].logits, calibrated), found[part].predicted
        table = split.table.loc[own].assign(predicted=np.array(classes)[predicted])
        run.write_predictions(part, table, classes, scores)
        result[part] = classification_scores(labels[own], predicted, classes, scores)
    medium = trained.frontend.medium
    if warning := largest_class.warning(result["validation"], settings, medium):
        result["warning"] = warning
        say(warning)
    robustness = Robustness(trained, settings.train.deterministic)
    if snrs_db := settings.test.snr_db:
        result["noise"] = [robustness.in_noise(snr_db, rows) for snr_db in snrs_db]
    if medium == "audio":
        as_recorded = found["validation"].predicted
        result["responses"] = robustness.to_responses(rows["validation"], as_recorded)
    return result
