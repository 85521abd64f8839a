"""Which settings make a run the run that it is, and the folder that they give it by default."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from uatr_jax import files
from uatr_jax.config import AugmentSettings
from uatr_jax.config.data import SeabedSettings
from uatr_jax.runs import earlier

_RUNS = Path("runs")
# Where the data lie and how fast they are fed do not make another run; fingerprints guard the data.
_INCIDENTAL = (
    "data.path",
    "data.download",
    "data.skip_unreadable",
    "train.steps_per_call",
    "train.feature_memory_gb",
    "train.host_memory_gb",
    "train.deterministic",
)
# Keys that a stored config may lack. At these values they change nothing.
_OPTIONAL = {
    "augment": AugmentSettings().model_dump(),
    "data": {"seabed": SeabedSettings().model_dump(), "train_share": 1, "train_per_class": None},
    "train": dict(
        balance=0, group_balance=0, choose="best", choose_after=0, start_from="", frozen=False
    ),
    "test": {"snr_db": []},
}


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in config.items():
        nested = isinstance(value, Mapping)
        flat.update(flatten(value, f"{prefix}{key}.") if nested else {prefix + key: value})
    return flat


def _decisive(config: Mapping[str, Any]) -> dict[str, Any]:
    unset = flatten(_OPTIONAL)
    return {
        key: value
        for key, value in flatten(config).items()
        if key not in _INCIDENTAL and not (key in unset and value == unset[key])
    }


def identity(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that decide a run's result, under dotted keys."""
    return _decisive(earlier.current(config))


def _prefix(config: Mapping[str, Any]) -> str:
    return f"{config['model'].get('name')}-{config['data']['name']}-"


def default_workdirs(config: Mapping[str, Any]) -> list[Path]:
    """The existing folders that configs with this network and dataset were given by default."""
    return sorted(path for path in _RUNS.glob("*") if path.name.startswith(_prefix(config)))


def default_workdir(config: Mapping[str, Any]) -> Path:
    """The same command comes back to the same folder, and any other gets its own."""
    tag = files.fingerprint([_decisive(config), config["data"]["path"]])
    return _RUNS / f"{_prefix(config)}{tag[:6]}"
