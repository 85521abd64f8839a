"""Config files, and the checked settings that they become."""

from uatr_jax.config.augment import AugmentSettings
from uatr_jax.config.classifier import NetworkSettings, Settings, TrainSettings
from uatr_jax.config.data import DataSettings
from uatr_jax.config.fields import Cue
from uatr_jax.config.linked import by_dataset, data_section, except_for, only_for
from uatr_jax.config.loading import load_config
from uatr_jax.config.optimizer import OptimizerSettings
from uatr_jax.config.tasks import RunSettings, check

__all__ = [
    "AugmentSettings",
    "Cue",
    "DataSettings",
    "NetworkSettings",
    "OptimizerSettings",
    "RunSettings",
    "Settings",
    "TrainSettings",
    "by_dataset",
    "check",
    "data_section",
    "except_for",
    "load_config",
    "only_for",
]
