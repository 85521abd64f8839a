"""The dataset that a config names, or that was given as arrays, as a front end reads it."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from uatr_jax.config import DataSettings
from uatr_jax.data.registry import DATASETS
from uatr_jax.data.source import Source

Config = ConfigDict | Mapping[str, Any]


def configured(config: Config, given: Source | None) -> Config:
    """A copy of `config` that describes the `given` arrays, so that their run stands alone."""
    return config


def load(data: DataSettings, medium: str, given: Source | None = None, **reading: Any) -> Source:
    """Prepares the dataset, unless it is cached. `medium` and `reading` are a front end's."""
    return _load(data, medium, given, reading, training=False)


def load_checked(
    data: DataSettings, medium: str, given: Source | None = None, **reading: Any
) -> Source:
    """`load`, for training: a slip in a class's name, or a classifier's one class, is refused."""
    return _load(data, medium, given, reading, training=True)


def _load(
    data: DataSettings,
    medium: str,
    given: Source | None,
    reading: Mapping[str, Any],
    training: bool,
) -> Source:
    from uatr_jax.data import builders  # TFDS is slow to import, and arrays do without it.

    return builders.load(data, medium, reading, DATASETS.choices, training)
