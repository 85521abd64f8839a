"""The folder in which a config trains, and the settings and the split that it has there."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from uatr_jax.components.recipe import resolve
from uatr_jax.config import DataSettings, Settings, check
from uatr_jax.config.tasks import RunSettings
from uatr_jax.data import splits
from uatr_jax.data.dataset import Dataset
from uatr_jax.data.stored import restore_split
from uatr_jax.errors import UatrError
from uatr_jax.process import hosts
from uatr_jax.process.console import say
from uatr_jax.runs import RunDir, Unwritten, default_workdir, identity, otherwise_named
from uatr_jax.training.switches import idle_keys

Config = dict[str, Any]


def _was_begun_by(run: RunDir, config: Mapping[str, Any]) -> bool:
    try:
        stored, asked = run.config(), resolve(run.as_begun(config)).model_dump(mode="json")
    except (UatrError, OSError):
        return False
    return stored["data"]["path"] == asked["data"]["path"] and identity(stored) == identity(asked)


def _run_at_hand(config: Mapping[str, Any], workdir: str | Path | None) -> RunDir | None:
    """The given folder, or else any that this command began under another default name."""
    if workdir:
        return RunDir(workdir)
    begun = [run for run in otherwise_named(config) if _was_begun_by(run, config)]
    # Several differ only in keys that did nothing.
    return min(begun, key=lambda run: run.result() is not None, default=None)


def _changed_alike(own: Config, before: Config, after: Config) -> Config:
    """`own` with the changes from `before` to `after`. Each host keeps its other keys."""
    changed = {key: value for key, value in own.items() if key in after or key not in before}
    for key, value in after.items():
        if all(isinstance(one.get(key), Mapping) for one in (own, before, after)):
            changed[key] = _changed_alike(own[key], before[key], value)
        elif key not in before or before[key] != value:
            changed[key] = value
    return changed


def settings_and_folder(
    config: ConfigDict | Mapping[str, Any], workdir: str | Path | None
) -> tuple[RunSettings, RunDir]:
    """Refuses a folder that `config` could neither start in nor resume."""
    given = check(config).model_dump()

    def look() -> tuple[Path | None, Config, Config, list[str]]:
        if run := _run_at_hand(given, workdir):
            return run.path, given, run.as_begun(given), run.kept_defaults(given)
        return None, given, given, []

    path, leaders, as_begun, remarks = hosts.from_leader(look)
    settings = resolve(_changed_alike(given, leaders, as_begun))
    stored_config = settings.model_dump(mode="json")
    folder = workdir or path or default_workdir(stored_config)
    run = (RunDir if hosts.leading() else Unwritten)(folder)
    hosts.from_leader(lambda: run.check(stored_config))
    for sentence in [*remarks, *(idle_keys(settings) if isinstance(settings, Settings) else ())]:
        say(sentence)
    return settings, run


def split_for(run: RunDir, dataset: Dataset, data: DataSettings) -> splits.Split:
    """The split that `data` asks for, or the run's own if its files are grouped otherwise now."""

    def rows_to_keep() -> list[dict[str, str]] | None:
        # A split file is read again, so that a changed one is refused.
        if data.split not in splits.KEYS or not run.has_split():
            return None
        regrouped = run.manifest()["data_fingerprint"] != dataset.fingerprint
        return run.split() if regrouped and run.was_trained_on(dataset) else None

    if rows := hosts.from_leader(rows_to_keep):
        say("These files are grouped otherwise now than when this run began. It keeps its split.")
        return hosts.on_each(lambda: restore_split(dataset, data, rows))
    return hosts.on_each(lambda: splits.make(dataset, data))
