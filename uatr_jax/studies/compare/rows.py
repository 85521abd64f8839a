"""The numbers in one variant's row of a report."""

import functools
import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from uatr_jax.errors import UatrError
from uatr_jax.inference.restoring import untrained
from uatr_jax.process.console import say
from uatr_jax.reporting import bootstrap, ranking, tallies
from uatr_jax.studies.compare import cost
from uatr_jax.studies.compare.collection import Draw, Run, Variant

Row = dict[str, Any]


def _mean_scores(draws: Iterable[pd.DataFrame]) -> Row:
    return (
        pd.DataFrame(tallies.scores(tallies.total(own)) for own in draws)
        .astype(float)
        .mean()
        .to_dict()
    )


def _of_detector(variant: Variant) -> Row:
    """Precision over a whole ranking is the mean of the runs, whose scores are not comparable."""
    each, empty, false_alarms = [], 0, 0.0
    for run in variant.runs:
        part = run.result[run.part]
        by_class = {
            f"map50 of {k}": own.get("map50") for k, own in part.get("per_class", {}).items()
        }
        ranked = {key: part.get(key) for key in ("ap50", "map50", "map50_95")}
        each.append(ranked | by_class | {"fit_s": run.result["fit_seconds"]})
        if part.get("empty_scenes"):
            empty += part["empty_scenes"]
            false_alarms += part["empty_scenes"] * part["false_alarms_per_empty_scene"]
    row = pd.DataFrame(each).astype(float).mean().dropna().to_dict()
    return row | ({"false_alarms_per_empty_scene": false_alarms / empty} if empty else {})


def column(figure: str, statistic: str) -> str:
    """Such as `f1_low`, or for a class's figure `ap_low of tug`."""
    name, of, label = figure.partition(" of ")
    return f"{name}_{statistic}{of}{label}"


class Estimates(NamedTuple):
    """Some figures, and the resamples of those that have enough groups for an interval."""

    values: dict[str, float]
    resamples: dict[str, np.ndarray]

    def less(self, other: "Estimates") -> "Estimates":
        def differences(ours: Row, theirs: Row) -> Row:
            return {column(name, "difference"): ours[name] - theirs[name] for name in ours}

        return Estimates(
            differences(self.values, other.values), differences(self.resamples, other.resamples)
        )

    def as_row(self) -> Row:
        row = dict(self.values)
        for name, own in self.resamples.items():
            row[column(name, "low")], row[column(name, "high")] = bootstrap.interval(own)
        return row


def _counted(figure: str, unit: str, variant: Variant, draws: Sequence[Draw]) -> Estimates:
    pooled = variant.pooled(unit)
    own = [pooled[key] for key in draws]
    resamples = {figure: tallies.resampled(own, figure)} if tallies.has_enough_groups(own) else {}
    return Estimates({figure: _mean_scores(own)[figure]}, resamples)


def _ranked(variant: Variant, draws: Sequence[Draw]) -> Estimates:
    pooled, rankings = variant.pooled(), [variant.rankings[key] for key in draws]
    counts = [pooled[key] for key in draws]
    names = [*(f"ap of {name}" for name in variant.first.classes), "mean_ap"]
    values = dict(zip(names, ranking.average_precision(rankings).tolist(), strict=True))
    enough = [*tallies.classes_with_enough_groups(counts), tallies.has_enough_groups(counts)]
    resamples = {
        name: own
        for name, own, has_enough in zip(names, ranking.resampled(rankings).T, enough, strict=True)
        if has_enough and not np.isnan(values[name])
    }
    return Estimates(values, resamples)


class Scorer:
    """Scores variants beside a reference, whose own resamples are drawn only once."""

    def __init__(self, reference: Variant) -> None:
        self._reference = reference
        self._f1 = functools.cache(functools.partial(_counted, "f1", "by_group"))
        self._ranked = functools.cache(_ranked)

    def _compared(self, estimate: Callable[..., Estimates], variant: Variant) -> Row:
        row, reference = estimate(variant, tuple(variant.draws)).as_row(), self._reference
        if variant is not reference and (shared := tuple(variant.shared_draws(reference))):
            row |= estimate(variant, shared).less(estimate(reference, shared)).as_row()
            row["difference_from"] = reference.name
        return row

    def __call__(self, variant: Variant) -> Row:
        means = _mean_scores(variant.pooled().values())
        row = {"variant": variant.name, "runs": len(variant.runs)}
        row |= {name: means[name] for name in ("precision", "recall")}
        row |= self._compared(self._f1, variant) | _spread("f1", "by_group", variant)
        if variant.first.is_detector:
            return row | _of_detector(variant)
        return row | self._compared(self._ranked, variant) | _of_classifier(variant)


def _spread(figure: str, unit: str, variant: Variant) -> Row:
    single = pd.Series([_mean_scores([getattr(run, unit)])[figure] for run in variant.runs])
    return {column(figure, "sd"): single.std()}


def _of_classifier(variant: Variant) -> Row:
    first = variant.first
    row = _counted("accuracy", "for_accuracy", variant, list(variant.draws)).as_row()
    row |= _spread("accuracy", "for_accuracy", variant)
    if first.manifest["medium"] == "audio" and not first.multi_label:
        by_recording = variant.pooled("by_recording").values()
        row["recording_accuracy"] = _mean_scores(by_recording)["accuracy"]
    if all("unknown" in run.predictions for run in variant.runs):
        shares = [(own["unknown"] == "True").mean() for own in variant.predictions.values()]
        row["unknown_share"] = float(np.mean(shares))
    draws = variant.pooled().values()
    each = pd.DataFrame(tallies.by_class(tallies.total(own))["f1"] for own in draws).mean()
    row |= {f"f1 of {name}": value for name, value in zip(first.classes, each, strict=True)}
    return row | {"parameters": first.result["num_params"]}


def in_noise(variant: Variant) -> pd.DataFrame:
    """Accuracy at each ratio, in a row for each draw with its folds pooled."""
    by_draw: list[dict[float, float]] = []
    for runs in variant.draws.values():
        by_draw.append({})
        examples = [len(run.scored) for run in runs]
        for levels in zip(*(run.result.get("noise", ()) for run in runs), strict=True):
            accuracies = [level[runs[0].part]["accuracy"] for level in levels]
            by_draw[-1][levels[0]["snr_db"]] = np.average(accuracies, weights=examples)
    return pd.DataFrame(by_draw)


def costs(run: Run, latency: bool, known: dict[str, Row]) -> Row:
    """`known` keeps them, since variants often share a network."""
    inputs = tuple(run.manifest["input_shape"])
    key = json.dumps([run.config["model"], run.config["frontend"], inputs, run.classes])
    if key not in known:
        try:
            _, frontend, network = untrained(run.folder)
        except UatrError as error:
            say(f"Costs are left blank: {error}")
            return known.setdefault(key, {})
        shape = frontend.output_shape(inputs)
        known[key] = {"multiply_adds": cost.multiply_adds(network, shape)}
        known[key] |= {"latency_ms": cost.latency_ms(network, shape)} if latency else {}
    return known[key]


def unlike_paper(run: Run) -> list[str]:
    """The ways in which a run's data and protocol differ from its paper's."""
    paper, data = run.place["protocol"], run.data
    if data.name != paper["dataset"]:
        return [f"are on {run.result['dataset']} data"]
    share = 1 / data.folds if data.folds else data.fractions[2]
    recordings = run.manifest["files"]
    ways = {
        "are scored on validation": run.part != "test",
        "are not split by clip": data.split != "clip",
        f"have {len(run.classes)} classes": len(run.classes) != paper["classes"],
        f"have {recordings} recordings": abs(recordings / paper["recordings"] - 1) > 0.05,
        f"have clips of {data.clip_s:g} s": data.clip_s != paper["clip_s"],
        f"test on {share:.0%}": abs(share - paper["test_share"]) > 0.01,
        "change the method": any(
            key.startswith(("model.", "frontend.", "loss.", "data.train_", "train.start_from"))
            for key in run.place["overrides"]
        ),
    }
    return [way for way, differs in ways.items() if differs]
