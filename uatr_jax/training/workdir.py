"""The folder in which a config trains, and the settings that it trains with there."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from uatr_jax import hosts
from uatr_jax.config import DetectorSettings, Settings, check
from uatr_jax.console import say
from uatr_jax.errors import UatrError
from uatr_jax.recipe import resolve
from uatr_jax.runs import RunDir, Unwritten, default_workdir, earlier, identity
from uatr_jax.runs.naming import default_workdirs
from uatr_jax.training.switches import idle_keys


def _earlier_default_run(config: Mapping[str, Any]) -> RunDir | None:
    """The run that the same command began, when it gave the folder another name."""
    runs = []
    for path in default_workdirs(config):
        stored = earlier.config_in(run := RunDir(path))
        if (
            stored
            and default_workdir(stored) == path
            and stored["data"]["path"] == config["data"]["path"]
            and _asks_for(config, stored)
        ):
            runs.append(run)
    # Several differ only in keys that did nothing.
    return min(runs, key=lambda run: run.result() is not None, default=None)


def _asks_for(config: Mapping[str, Any], stored: Mapping[str, Any]) -> bool:
    try:
        asked = resolve(earlier.as_begun(config, stored))
    except UatrError:
        return False
    return identity(asked.model_dump(mode="json")) == identity(stored)


def settings_and_folder(
    config: ConfigDict | Mapping[str, Any], workdir: str | Path | None
) -> tuple[Settings | DetectorSettings, RunDir]:
    """Refuses a folder that `config` could neither start in nor resume."""
    values = check(config).model_dump()

    def find_earlier_run() -> tuple[Path | None, dict[str, Any]]:
        run = RunDir(workdir) if workdir else _earlier_default_run(values)
        return (run.path, earlier.config_in(run)) if run else (None, {})

    path, begun = hosts.from_leader(find_earlier_run)
    settings = resolve(earlier.as_begun(values, begun))
    stored_config = settings.model_dump(mode="json")
    folder = workdir or path or default_workdir(stored_config)
    run = (RunDir if hosts.leading() else Unwritten)(folder)
    hosts.from_leader(lambda: run.check(stored_config))
    earlier.mention_level(run.path, values, begun)
    for sentence in idle_keys(settings) if isinstance(settings, Settings) else ():
        say(sentence)
    return settings, run
