"""Fits a trained classifier's confidence on validation, and scores it on the test set."""

import functools
from typing import Any

import jax
import numpy as np

from uatr_jax.confidence import calibration
from uatr_jax.confidence.calibration import Calibration
from uatr_jax.config import Settings
from uatr_jax.data import label_sets
from uatr_jax.data.features import in_rows_of
from uatr_jax.inference.scoring import Scoring
from uatr_jax.metrics import classification_scores, decided
from uatr_jax.process.console import say
from uatr_jax.runs import RunDir
from uatr_jax.training import largest_class, samples
from uatr_jax.training.evaluating import Trained
from uatr_jax.training.limits import Limits, holds_under, shifts_by_response
from uatr_jax.training.robustness import Robustness

SCORED_PARTS, SCORED_AT_ONCE = ("validation", "test"), 1024

_block_scores = jax.jit(Scoring.scores, static_argnums=0)


def _scores(
    scoring: Scoring, logits: np.ndarray, calibrated: Calibration | None = None
) -> np.ndarray:
    """In blocks of one size, or each fold would compile them again."""
    blocks = logits[in_rows_of(np.arange(len(logits)), SCORED_AT_ONCE)]
    scores = [_block_scores(scoring, block, calibrated) for block in blocks]
    return np.concatenate(scores)[: len(logits)]


def _calibration(scoring: Scoring, logits: np.ndarray, labels: np.ndarray) -> Calibration:
    if labels.ndim == 2:
        return calibration.fit_each_class(logits, labels)
    return calibration.fit(logits, labels, functools.partial(_scores, scoring))


def _named(predicted: np.ndarray, classes: list[str]) -> Any:
    if predicted.ndim == 2:
        return label_sets.as_cells(predicted, classes)
    return np.array(classes)[predicted]


def calibrate_and_test(
    trained: Trained, scoring: Scoring, settings: Settings, run: RunDir
) -> dict[str, Any]:
    """Writes the run's confidence, samples and predictions, and gives its scores."""
    dataset, split = trained.dataset, trained.split
    labels, classes = dataset.labels, dataset.classes
    rows = {part: split.rows(part) for part in SCORED_PARTS}
    found = {part: trained.on(own) for part, own in rows.items()}
    calibrated = _calibration(scoring, found["validation"].logits, labels[rows["validation"]])

    def decide(logits: np.ndarray) -> np.ndarray:
        if dataset.multi_label:
            return decided(_scores(scoring, logits, calibrated), multi_label=True)
        return logits.argmax(1)  # Scores may be rounded to a tie.

    result: dict[str, Any] = {}
    robustness, shifts = Robustness(trained, decide, settings.train.deterministic), {}
    if trained.frontend.medium == "audio":
        as_recorded = decide(found["validation"].logits)
        result["responses"] = robustness.to_responses(rows["validation"], as_recorded)
        result["accepts_other_responses"] = holds_under(result["responses"])
        if result["accepts_other_responses"]:
            shifts = shifts_by_response(robustness)
    limits = Limits.fit(trained, found["validation"].embedding, shifts)
    run.write_arrays("confidence", {"calibration": calibrated} | limits.as_stored())
    run.write_arrays("samples", samples.of_test_part(trained, rows["test"], found["test"]))
    for part, own in rows.items():
        _, logits, embeddings = found[part]
        scores, predicted = _scores(scoring, logits, calibrated), decide(logits)
        unknown = limits.are_unknown(own, embeddings)
        table = split.table.loc[own].assign(predicted=_named(predicted, classes), unknown=unknown)
        run.write_predictions(part, table, classes, scores)
        if part == "test":
            samples.keep_worst_errors(trained, table, scores, settings, run)
        result[part] = classification_scores(labels[own], predicted, classes, scores)
        result[part]["unknown_share"] = float(unknown.mean())
    if warning := largest_class.warning(result["validation"], settings, trained.frontend.medium):
        result["warning"] = warning
        say(warning)
    if snrs_db := settings.test.snr_db:
        result["noise"] = [robustness.in_noise(snr_db, rows) for snr_db in snrs_db]
    return result
