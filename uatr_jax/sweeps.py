"""A paper's table as data: what a config's `get_sweeps()` returns."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from uatr_jax.config import load_config
from uatr_jax.config.data import DEFAULT_DATASET
from uatr_jax.config.loading import run_file
from uatr_jax.errors import UatrError


@dataclasses.dataclass(frozen=True)
class Variant:
    name: str
    changes: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Values under dotted keys. A dictionary replaces its whole section."""
    paper: float | None = None
    """The accuracy that the paper gives."""
    recipe: str = ""
    """Another config file, from which everything but `seed`, `data` and `test` is taken."""

    def config(self, file: str | Path, overrides: Mapping[str, str]) -> dict[str, Any]:
        """Values made by `by_dataset` follow the variant's dataset, wherever that is named."""
        config = load_config(file, overrides).to_dict()
        dataset = _dataset(self._changed(config))
        if dataset != _dataset(config):
            config = load_config(file, {**overrides, "data.name": dataset}).to_dict()
        if self.recipe:
            carried = {"data.name": dataset}
            if "train.epochs" in overrides:
                carried["train.epochs"] = overrides["train.epochs"]
            # Whether levels are calibrated is a fact of the data.
            if "absolute_level" in config.get("frontend", ()):
                carried["frontend.absolute_level"] = config["frontend"]["absolute_level"]
            kept = {key: config[key] for key in ("seed", "data", "test") if key in config}
            config = load_config(self.recipe, carried).to_dict() | kept
        return self._changed(config)

    def _changed(self, config: dict[str, Any]) -> dict[str, Any]:
        config = copy.deepcopy(config)
        for key, value in self.changes.items():
            *parents, last = key.split(".")
            section = config
            for parent in parents:
                if not isinstance(section := section.setdefault(parent, {}), dict):
                    raise UatrError(f"{self.name}: in {key}, {parent!r} is a value, not a section.")
            section[last] = (
                value.to_dict() if isinstance(value, ConfigDict) else copy.deepcopy(value)
            )
        return config


def _dataset(config: Mapping[str, Any]) -> str:
    data = config.get("data")
    return str(data.get("name", DEFAULT_DATASET)) if isinstance(data, dict) else DEFAULT_DATASET


@dataclasses.dataclass(frozen=True)
class Protocol:
    """What a paper's figures were measured on. All five papers split by clip."""

    dataset: str
    classes: int
    recordings: int
    clip_s: float
    test_share: float


@dataclasses.dataclass(frozen=True)
class Sweep:
    title: str
    variants: Sequence[Variant]
    """The others are compared with the first."""
    protocol: Protocol | None = None
    repeats: int = 3


def networks(names: Mapping[str, float | None] | Sequence[str]) -> list[Variant]:
    """A variant for each network at its defaults, with the paper's accuracy if given."""
    figures = names if isinstance(names, Mapping) else dict.fromkeys(names)
    return [Variant(name, {"model": dict(name=name)}, paper) for name, paper in figures.items()]


def beyond_the_papers() -> dict[str, Sweep]:
    """Two sweeps for any config on sound."""
    return {
        "noise": Sweep(
            "Accuracy against white noise added to the test part",
            [Variant("as trained", {"test.snr_db": (20, 10, 5, 0, -5, -10)})],
        ),
        "shared_dates": Sweep(
            "DeepShip, whole and in the months in which every class was recorded",
            [
                Variant("all dates", {"data.selection": "all"}),
                Variant("shared dates", {"data.selection": "shared_dates"}),
            ],
        ),
    }


def load_sweeps(file: str | Path) -> dict[str, Sweep]:
    """A plain list of variants is a sweep too."""
    given, sweeps = run_file(file, "get_sweeps"), {}
    if not given or not isinstance(given, Mapping):
        raise UatrError(f"{file} must define get_sweeps(), returning sweeps under their names.")
    for name, sweep in given.items():
        sweeps[name] = sweep = sweep if isinstance(sweep, Sweep) else Sweep(name, sweep)
        listed = sweep.variants if isinstance(sweep.variants, Sequence) else ()
        if not listed or not all(isinstance(variant, Variant) for variant in listed):
            raise UatrError(
                f"{file}: the sweep {name!r} must list uatr_jax.sweeps.Variant objects."
            )
    return sweeps
