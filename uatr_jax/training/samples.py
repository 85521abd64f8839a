"""The test examples that a run keeps for its report's pictures."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from uatr_jax.config import Settings
from uatr_jax.data.features import spread_sample
from uatr_jax.process import hosts
from uatr_jax.runs import Errors, RunDir, Samples
from uatr_jax.training import saliency
from uatr_jax.training.evaluating import Evaluation, Trained

EMBEDDINGS_KEPT, PICTURED_CLASSES = 1000, 8
LONGEST_SOUND_S, PEAK = 30, 0.7 * 2**15
# A frozen backbone sees each example only once, so a few more weigh on its run.
MAPS_IF_FROZEN = 2


def of_test_part(trained: Trained, rows: np.ndarray, evaluation: Evaluation[np.ndarray]) -> Samples:
    """An example with several labels stands for the rarest of them."""
    present = trained.dataset.class_counts[rows]
    labels = (present / np.maximum(present.sum(0), 1)).argmax(1)
    pictured = np.unique(labels, return_index=True)[1][:PICTURED_CLASSES]
    return Samples(
        embeddings=spread_sample(evaluation.embedding, EMBEDDINGS_KEPT),
        embedding_labels=spread_sample(labels, EMBEDDINGS_KEPT),
        features=trained.features.take(rows[pictured]),
        feature_labels=labels[pictured],
        channel_names=np.array(trained.frontend.channel_names, str),
    )


def _faults(
    labels: np.ndarray, named: np.ndarray, scores: Float[np.ndarray, "examples classes"]
) -> tuple[Float[np.ndarray, " examples"], Float[np.ndarray, "examples classes"]]:
    """How far off each example is, and the decision to explain: 1 for a class, -1 for its rival.

    With one label, that is the class `named` over the true one, or if it is right, the runner-up.
    """
    one_hot = np.eye(scores.shape[1])
    if labels.ndim == 2:
        gaps = np.abs(scores - labels)
        return gaps.max(1), one_hot[gaps.argmax(1)]
    runner_up = np.where(one_hot[named], -np.inf, scores).argmax(1)
    contrasts = one_hot[named] - one_hot[np.where(named == labels, runner_up, labels)]
    return np.where(named == labels, -1, 1) * (scores * contrasts).sum(1), contrasts


def _worst(table: pd.DataFrame, faults: np.ndarray, most: int) -> np.ndarray:
    """The worst of each group comes before the second of any, which would only sound the same."""
    is_wrong = (table["label"] != table["predicted"]).to_numpy()
    ranked = pd.DataFrame({"group": table["group"].to_numpy(), "fault": faults})
    ranked = ranked[is_wrong] if is_wrong.any() else ranked
    ranked = ranked.sort_values("fault", ascending=False, kind="stable")
    return ranked.groupby("group").cumcount().sort_values(kind="stable").index[:most].to_numpy()


def _sounds(trained: Trained, rows: np.ndarray) -> np.ndarray:
    """Hydrophones' levels are often too low to hear, and their offsets larger than their sound."""
    if trained.frontend.medium != "audio":
        return np.empty((len(rows), 0), np.int16)
    longest = LONGEST_SOUND_S * trained.frontend.reading["sample_rate"]
    clips = trained.dataset.read(rows)[:, :longest]
    clips = clips - clips.mean(1, keepdims=True)
    peaks = np.abs(clips).max(1, keepdims=True)
    return (clips / np.where(peaks, peaks, 1) * PEAK).round().astype(np.int16)


def _most_maps(settings: Settings, run: RunDir) -> int:
    """A sweep's later repeats find a frozen backbone's embeddings kept, and need not run it."""
    if not settings.train.frozen:
        return settings.test.worst_errors
    place = hosts.from_leader(run.place_in_sweep) or {}
    return 0 if place.get("repeat") else MAPS_IF_FROZEN


def keep_worst_errors(
    trained: Trained, table: pd.DataFrame, scores: np.ndarray, settings: Settings, run: RunDir
) -> None:
    """`table` has the split's test rows, with what was `predicted` from these `scores`."""
    if not settings.test.worst_errors:
        return
    dataset, rows = trained.dataset, table.index.to_numpy()
    named = pd.Index(dataset.classes).get_indexer(table["predicted"])
    faults, contrasts = _faults(dataset.labels[rows], named, scores)
    worst = _worst(table, faults, settings.test.worst_errors)
    shown, at_issue = table.iloc[worst], contrasts[worst].argmax(1)
    features, mapped = trained.features.take(rows[worst]), _most_maps(settings, run)
    errors = Errors(
        sources=shown["source"].to_numpy(str),
        starts_s=shown["start_s"].to_numpy(float),
        labels=shown["label"].to_numpy(str),
        predicted=shown["predicted"].to_numpy(str),
        at_issue=np.array(dataset.classes)[at_issue],
        scores=scores[worst, at_issue].astype(float),
        features=features,
        saliency=saliency.by_occlusion(trained, features[:mapped], contrasts[worst]),
        sounds=_sounds(trained, rows[worst]),
    )
    run.write_arrays("errors", errors)
