"""The folder in which a config trains, and the settings that it trains with there."""

import contextlib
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

KEEPS_ITS_LEVEL = (
    "was begun before clips were brought to one level, and keeps frontend.absolute_level=True, so "
    "its scores can change with a recording's gain. Train in another --workdir to be rid of that."
)


def earlier_config(run: RunDir) -> dict[str, Any] | None:
    """What `run` stores, if that is not read as it once was. `RunDir.check` reports any damage."""
    with contextlib.suppress(OSError, UatrError):
        if isinstance(stored := run.config(), dict) and earlier.is_earlier(stored):
            return stored
    return None


def _earlier_default_run(config: Mapping[str, Any]) -> RunDir | None:
    """The run that the same command began, when it gave the folder another name."""
    runs = []
    for path in default_workdirs(config):
        stored = earlier_config(run := RunDir(path))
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
        return (run.path, earlier_config(run) or {}) if run else (None, {})

    path, begun = hosts.from_leader(find_earlier_run)
    settings = resolve(earlier.as_begun(values, begun))
    stored_config = settings.model_dump(mode="json")
    run = (RunDir if hosts.leading() else Unwritten)(path or default_workdir(stored_config))
    hosts.from_leader(lambda: run.check(stored_config))
    if earlier.lacks_level(begun) and "absolute_level" not in values["frontend"]:
        say(f"{run.path} {KEEPS_ITS_LEVEL}")
    return settings, run
