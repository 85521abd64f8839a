"""The settings that every kind of run has, and the check of a config against its task's."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from uatr_jax import task
from uatr_jax.config.data import DataSettings
from uatr_jax.config.fields import Seed
from uatr_jax.config.registry import Section, validate


class RunSettings(Section):
    seed: Seed = 0
    data: DataSettings = DataSettings()


def check(config: ConfigDict | Mapping[str, Any]) -> RunSettings:
    values = config.to_dict() if isinstance(config, ConfigDict) else config
    return validate(task.of_config(values).settings_for(values), values)
