"""The dataset that a config names, or that was given as arrays, as a front end reads it."""

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ml_collections import ConfigDict

from uatr_jax.config import DataSettings
from uatr_jax.config.data import ARRAYS
from uatr_jax.data.dataset import Dataset
from uatr_jax.data.registry import DATASETS
from uatr_jax.errors import UatrError, bullets

if TYPE_CHECKING:
    from uatr_jax.data.arrays import Arrays


def configured(config: ConfigDict | Mapping[str, Any], given: Dataset | None) -> Any:
    """A copy of `config` that describes the `given` arrays, so that their run stands alone."""
    if given is None or not isinstance(config, ConfigDict | Mapping):
        return config
    given = _as_arrays(given)
    own = copy.deepcopy(config if isinstance(config, ConfigDict) else ConfigDict(config))
    # As its path, the fingerprint gives other arrays another default folder.
    described: dict[str, Any] = {"name": ARRAYS, "path": given.fingerprint, "selection": "all"}
    if given.sample_rate:
        described["clip_s"] = given.input_shape[0] / given.sample_rate
    with own.unlocked(), own.ignore_type():
        own.update(data=described)
        if own.get("frontend", {}).get("name") != "identity":
            return own
        if given.sample_rate:
            own.frontend.update(sample_rate=given.sample_rate, shape=None)
        else:
            own.frontend.shape = given.input_shape
    return own


def _as_arrays(given: object) -> "Arrays":
    from uatr_jax.data.arrays import Arrays  # It imports JAX, and files do without it.

    if not isinstance(given, Arrays):
        raise UatrError(
            f"data must come from uatr_jax.Dataset.from_arrays(inputs, labels, groups=groups), "
            f"and not be a {type(given).__name__}. For files, set config.data.name and path."
        )
    return given


def load(data: DataSettings, medium: str, given: Dataset | None = None, **reading: Any) -> Dataset:
    """Prepares the dataset, unless it is cached. `medium` and `reading` are a front end's."""
    return _load(data, medium, given, reading, training=False)


def load_checked(
    data: DataSettings, medium: str, given: Dataset | None = None, **reading: Any
) -> Dataset:
    """`load`, for training: a slip in a class's name, or a classifier's one class, is refused."""
    return _load(data, medium, given, reading, training=True)


def _load(
    data: DataSettings,
    medium: str,
    given: Dataset | None,
    reading: Mapping[str, Any],
    training: bool,
) -> Dataset:
    if given is not None:
        arrays = _as_arrays(given)
        dataset = arrays.read_for(data, medium, reading)
        if training:
            data.check_class_names(arrays.classes)
        if len(dataset.classes) < (2 if training else 1):
            raise UatrError(f"Too few classes are left of the arrays.{bullets(dataset.summary)}")
        return dataset
    if data.name == ARRAYS:
        raise UatrError(
            "This run's data are arrays, which a run folder does not hold. Give them in Python, "
            "as data=uatr_jax.Dataset.from_arrays(...)."
        )
    from uatr_jax.data import builders  # TFDS is slow to import, and arrays do without it.

    return builders.load(data, medium, reading, DATASETS.choices, training)
