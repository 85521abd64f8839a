"""Which kind of run a config asks for."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from uatr_jax.config.classifier import Settings
from uatr_jax.config.detector import DetectorSettings
from uatr_jax.config.registry import validate


def check(config: ConfigDict | Mapping[str, Any]) -> Settings | DetectorSettings:
    values = config.to_dict() if isinstance(config, ConfigDict) else config
    model = values.get("model")
    if isinstance(model, Mapping) and model.get("name") == "pso_detector":
        return validate(DetectorSettings, values)
    return validate(Settings, values)
