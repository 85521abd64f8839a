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
    """One row of a sweep's table: the config with some of its keys changed.

    Args:
        name: what the table calls the row.
        changes: values under dotted keys. A dictionary replaces its whole section.
        paper: the accuracy that a paper gives for this row, from 0 to 1.
        recipe: another config file, from which everything but `seed`, `data` and `test` is taken.

    Example:
        >>> from uatr_jax.sweeps import Variant
        >>> focal = Variant("focal", {"loss": dict(name="focal"), "train.epochs": 5})
        >>> focal.config("configs/bahtnet.py", {})["loss"]
        {'name': 'focal'}
    """

    name: str
    changes: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    paper: float | None = None
    recipe: str = ""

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
    """What a paper's figures were measured on, which is always a split by clip.

    A report shows the paper's figures only beside runs that match this.

    Args:
        dataset: the `data.name`.
        classes: how many classes the paper used.
        recordings: how many recordings it used.
        clip_s: the length of its clips, in seconds.
        test_share: the share of the clips in its test set.

    Example:
        >>> from uatr_jax.sweeps import Protocol, Sweep, Variant
        >>> shipsear = Protocol("shipsear", classes=5, recordings=69, clip_s=3, test_share=0.2)
        >>> table = Sweep("Table 5", [Variant("CNN-LSTM", paper=0.9214)], shipsear)
    """

    dataset: str
    classes: int
    recordings: int
    clip_s: float
    test_share: float


@dataclasses.dataclass(frozen=True)
class Sweep:
    """One table of results. A config's `get_sweeps()` returns these under their names.

    Args:
        title: the table's title.
        variants: its rows. The others are compared with the first.
        protocol: what the variants' `paper` figures were measured on.
        repeats: the number of runs of each variant, unless the command or `data.folds` gives one.

    Example:
        >>> from uatr_jax.sweeps import Sweep, Variant
        >>> def get_sweeps():
        ...     rows = [Variant("as it is"), Variant("mixup", {"augment.mixup": 0.4})]
        ...     return {"mixup": Sweep("The effect of mixup", rows, repeats=5)}
        >>> len(get_sweeps()["mixup"].variants)
        2
    """

    title: str
    variants: Sequence[Variant]
    protocol: Protocol | None = None
    repeats: int = 3


def networks(names: Mapping[str, float | None] | Sequence[str]) -> list[Variant]:
    """Makes a variant for each of several networks, at its default options.

    Args:
        names: values of `model.name`, or a mapping from those to a paper's accuracies.

    Returns:
        The variants, in the same order.

    Example:
        >>> from uatr_jax.sweeps import networks
        >>> [variant.changes for variant in networks(["resnet18", "small_cnn"])]
        [{'model': {'name': 'resnet18'}}, {'model': {'name': 'small_cnn'}}]
    """
    figures = names if isinstance(names, Mapping) else dict.fromkeys(names)
    return [Variant(name, {"model": dict(name=name)}, paper) for name, paper in figures.items()]


def beyond_the_papers() -> dict[str, Sweep]:
    """Makes the two sweeps that every shipped config on sound has.

    Returns:
        `noise`, which adds white noise to the test set, and `shared_dates`, which keeps DeepShip's
        months that have every class. Add them to what your `get_sweeps()` returns.

    Example:
        >>> from uatr_jax.sweeps import beyond_the_papers
        >>> list(beyond_the_papers())
        ['noise', 'shared_dates']
    """
    return {
        "noise": Sweep(
            "Accuracy against white noise added to the test set",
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
