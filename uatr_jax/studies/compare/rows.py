"""The numbers in one variant's row of a report."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from uatr_jax.errors import UatrError
from uatr_jax.inference.restoring import untrained
from uatr_jax.process.console import say
from uatr_jax.studies.compare import cost, tallies
from uatr_jax.studies.compare.collection import Run, Variant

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


def scores(variant: Variant, reference: Variant) -> Row:
    draws, first = variant.pooled(), variant.first
    row = {"variant": variant.name, "runs": len(variant.runs), **_mean_scores(draws.values())}
    single = pd.DataFrame(_mean_scores([run.by_group]) for run in variant.runs)
    row |= {f"{name}_sd": single[name].std() for name in ("accuracy", "f1")}
    if tallies.has_enough_groups(list(draws.values())):
        for name in ("accuracy", "f1"):
            resamples = tallies.resampled(list(draws.values()), name)
            row[f"{name}_low"], row[f"{name}_high"] = tallies.interval(resamples)
    if variant is not reference and (shared := variant.shared_draws(reference)):
        ours, theirs = ([pooled[key] for key in shared] for pooled in (draws, reference.pooled()))
        row["f1_difference"] = _mean_scores(ours)["f1"] - _mean_scores(theirs)["f1"]
        if tallies.has_enough_groups(ours):
            gaps = tallies.resampled(ours, "f1") - tallies.resampled(theirs, "f1")
            row["f1_difference_low"], row["f1_difference_high"] = tallies.interval(gaps)
    if first.is_detector:
        row = {key: value for key, value in row.items() if not key.startswith("accuracy")}
        return row | _of_detector(variant)
    if first.manifest["medium"] == "audio":
        by_recording = variant.pooled("by_recording").values()
        row["recording_accuracy"] = _mean_scores(by_recording)["accuracy"]
    each = pd.DataFrame(tallies.by_class(tallies.total(own))["f1"] for own in draws.values()).mean()
    row |= {f"f1 of {name}": value for name, value in zip(first.classes, each, strict=True)}
    return row | {"parameters": first.result["num_params"]}


def in_noise(variant: Variant) -> dict[float, float]:
    """Accuracy at each ratio, with the folds of each draw pooled."""
    by_draw: list[dict[float, float]] = []
    for runs in variant.draws.values():
        by_draw.append({})
        for levels in zip(*(run.result.get("noise", ()) for run in runs), strict=True):
            confusion = sum(np.array(level[runs[0].part]["confusion"]) for level in levels)
            by_draw[-1][levels[0]["snr_db"]] = np.trace(confusion) / np.sum(confusion)
    return pd.DataFrame(by_draw).mean().to_dict()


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
