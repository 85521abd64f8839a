"""Sorts finished runs into comparisons of one dataset and protocol, and those into variants."""

import collections
import dataclasses
import functools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from uatr_jax import task
from uatr_jax.config import DataSettings
from uatr_jax.data.splits import KEYS
from uatr_jax.errors import UatrError
from uatr_jax.io import files
from uatr_jax.reporting import tallies
from uatr_jax.reporting.ranking import Ranking
from uatr_jax.runs import RunDir, identity

# What the repeats of one variant may differ in, and what variants on the same test set may.
# A detector is scored without the names that its classifier gives.
REPEATED = {"seed", "data.split_seed", "data.fold", "model.classifier"}
SAME_TEST_PART = {"data.train_share", "data.train_per_class", "data.literal", "data.title"}

Draw = tuple[int, int]
"""The seed of a split, and how many runs on that split came before."""


@dataclasses.dataclass(eq=False)
class Run:
    """A finished run, as it did on one part."""

    folder: RunDir
    part: str

    def __post_init__(self) -> None:
        self.result, self.config = self.folder.finished(), self.folder.config()
        self.place, self.manifest = self.folder.place_in_sweep() or {}, self.folder.manifest()
        self.data = DataSettings.model_validate(self.config["data"])
        self.is_detector = self.manifest["task"] == task.DETECTION
        self.multi_label = self.result.get("multi_label", False)
        self.settings = {k: v for k, v in identity(self.config).items() if k not in REPEATED}
        self.classes = ["target"] if self.is_detector else self.result["classes"]
        split = pd.DataFrame(self.folder.split())
        self.scored = split[split["part"] == self.part]
        self.by_group = self._tally()
        if self.is_detector and self.part == "test":
            self.candidates = pd.DataFrame(self.folder.candidates(), columns=["score", "correct"])

    @functools.cached_property
    def predictions(self) -> pd.DataFrame:
        table = pd.DataFrame(self.folder.predictions(self.part))
        if table.filter(regex="^p_").shape[1] != len(self.classes):
            raise UatrError(f"{self.folder.path} lacks some of its {self.part} set's scores.")
        return table

    @functools.cached_property
    def tested(self) -> str:
        """Equal for runs that were scored on the same examples."""
        return files.fingerprint(self.scored[["source", "start_s"]].to_numpy().tolist())

    @property
    def protocol(self) -> str:
        """Runs are compared only if this is equal."""
        data = {
            key: value
            for key, value in self.settings.items()
            if key.startswith("data.") and key not in SAME_TEST_PART
        }
        if self.data.split not in KEYS:
            data["data.split"] = self.tested
        contents = self.manifest["contents_fingerprint"]
        return json.dumps(
            [self.place.get("sweep"), self.manifest["task"], contents, data], sort_keys=True
        )

    def _tally(self) -> pd.DataFrame:
        if not self.is_detector:
            return tallies.tally(self.predictions, self.classes, self.multi_label)
        if self.part == "test":
            return tallies.of_scenes(self.folder.scenes())
        # Without counts by scene, the whole set is one group and has no interval.
        return tallies.of_scenes([self.result[self.part] | {"group": ""}])

    @functools.cached_property
    def for_accuracy(self) -> pd.DataFrame:
        return tallies.exact_matches(self.predictions) if self.multi_label else self.by_group

    @property
    def by_recording(self) -> pd.DataFrame:
        """Each recording's verdict is the class with the highest mean score over its clips."""
        scores = self.predictions.filter(regex="^p_").astype(float)
        pooled = scores.groupby(
            [self.predictions[key] for key in ("source", "group", "label")]
        ).mean()
        verdicts = pooled.index.to_frame(index=False)
        verdicts["predicted"] = np.array(self.classes)[pooled.to_numpy().argmax(1)]
        return tallies.tally(verdicts, self.classes)


class Variant:
    """Runs that differ only in their seeds and folds. A draw is one split, with all its folds."""

    def __init__(self, name: str, runs: Sequence[Run]) -> None:
        self.name, self.first = name, runs[0]
        met: collections.Counter[tuple[int, int]] = collections.Counter()
        draws = collections.defaultdict(list)
        for run in sorted(runs, key=lambda run: (run.data.fold, run.config["seed"])):
            split = run.data.split_seed, run.data.fold
            draws[run.data.split_seed, met[split]].append(run)
            met[split] += 1
        whole = {key: own for key, own in draws.items() if len(own) >= self.first.data.folds}
        self.lacks_folds = len(whole) < len(draws)
        self.draws = dict(sorted((whole or draws).items()))
        self.runs = [run for own in self.draws.values() for run in own]

    def pooled(self, unit: str = "by_group") -> dict[Draw, pd.DataFrame]:
        return {
            key: pd.concat(getattr(run, unit) for run in own).groupby(level=0).sum()
            for key, own in self.draws.items()
        }

    @functools.cached_property
    def predictions(self) -> dict[Draw, pd.DataFrame]:
        return {
            key: pd.concat([run.predictions for run in own], ignore_index=True)
            for key, own in self.draws.items()
        }

    @functools.cached_property
    def rankings(self) -> dict[Draw, Ranking]:
        return {
            key: Ranking(table, self.first.classes, self.first.multi_label)
            for key, table in self.predictions.items()
        }

    def shared_draws(self, other: "Variant") -> list[Draw]:
        """Those on which the two were scored on the same examples."""
        return [
            key
            for key, own in self.draws.items()
            if [run.tested for run in own] == [run.tested for run in other.draws.get(key, ())]
        ]


def title_of(variants: Sequence[Variant]) -> str:
    """The dataset's `data.title`, even if only some of the runs were given one."""
    runs = [run for variant in variants for run in variant.runs]
    return next((run for run in runs if run.data.title), runs[0]).result["dataset"]


def leakage_of(runs: Sequence[Run]) -> dict[str, Any]:
    """The worst verdict of `runs`, and the share of near twins where that was measured."""
    verdicts = {run.result["leaks"] for run in runs}
    measured = [run.result for run in runs if run.result["near_twins"]]
    tested = sum(result["parts"]["test"]["examples"] for result in measured)
    twinned = sum(result["near_twins"]["examples"] for result in measured)
    return {
        "leaks": True if True in verdicts else None if None in verdicts else False,
        "near_twin_share": twinned / tested if tested else None,
    }


def _grouped(runs: Sequence[Run], key: Any) -> list[list[Run]]:
    groups = collections.defaultdict(list)
    for run in runs:
        groups[json.dumps(key(run), sort_keys=True)].append(run)
    return list(groups.values())


def _names(firsts: Sequence[Run]) -> list[str]:
    """A variant's own name, or its network's; namesakes add the settings in which they differ."""
    given = [run.place.get("variant") or run.settings["model.name"] for run in firsts]
    names = []
    for name, run in zip(given, firsts, strict=True):
        namesakes = [
            other.settings for own, other in zip(given, firsts, strict=True) if own == name
        ]
        keys = sorted(
            {key for own in namesakes for key in own if own[key] != run.settings.get(key)}
            | {key for key in run.settings if any(key not in own for own in namesakes)}
        )
        differences = [f"{key}={run.settings[key]}" for key in keys if key in run.settings]
        names.append(f"{name} ({', '.join(differences)})" if differences else name)
    return names


def comparisons(runs: Sequence[Run]) -> list[list[Variant]]:
    copies = _grouped(
        runs, lambda run: (run.protocol, run.place.get("variant"), identity(run.config))
    )
    ordered = sorted((first for first, *_ in copies), key=lambda run: run.place.get("order", 0))
    tables = []
    for comparable in _grouped(ordered, lambda run: run.protocol):
        variants = _grouped(
            comparable,
            lambda run: (run.place.get("variant"), run.settings, run.manifest["data_fingerprint"]),
        )
        names = _names([own[0] for own in variants])
        tables.append([Variant(*pair) for pair in zip(names, variants, strict=True)])
    return tables
