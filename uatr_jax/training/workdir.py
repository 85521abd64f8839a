"""The folder in which a config trains."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from uatr_jax import hosts
from uatr_jax.config import DetectorSettings, Settings
from uatr_jax.recipe import resolve
from uatr_jax.runs import RunDir, Unwritten, default_workdir


def settings_and_folder(
    config: ConfigDict | Mapping[str, Any], workdir: str | Path | None
) -> tuple[Settings | DetectorSettings, RunDir]:
    """Refuses a folder that `config` could neither start in nor resume."""
    settings = resolve(config)
    stored_config = settings.model_dump(mode="json")
    run = (RunDir if hosts.leading() else Unwritten)(workdir or default_workdir(stored_config))
    hosts.from_leader(lambda: run.check(stored_config))
    return settings, run
