"""A whole run, from a config to a run folder."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from uatr_jax import hosts, runtime
from uatr_jax.config import DataSettings, DetectorSettings
from uatr_jax.config.data import SPLIT_KEYS
from uatr_jax.console import count, say
from uatr_jax.data import seen, splits, stored
from uatr_jax.data import source as sources
from uatr_jax.data.source import Source
from uatr_jax.errors import bullets
from uatr_jax.runs import RunDir, identity
from uatr_jax.training import manifest
from uatr_jax.training.classification import Classification
from uatr_jax.training.detection import Detection
from uatr_jax.training.reuse import Reuse
from uatr_jax.training.workdir import settings_and_folder


def train_and_evaluate(
    config: ConfigDict | Mapping[str, Any], workdir: str | Path | None = None
) -> dict[str, Any]:
    """Trains, or resumes, the run in `workdir`, and returns what its `result.json` holds."""
    return run_experiment(config, workdir, Reuse())


def run_experiment(
    config: ConfigDict | Mapping[str, Any], workdir: str | Path | None, reuse: Reuse
) -> dict[str, Any]:
    runtime.reuse_freed_memory()
    runtime.cache_compilations()
    settings, run = settings_and_folder(config, workdir)
    stored_config = settings.model_dump(mode="json")
    hosts.require_same("config", identity(stored_config))
    splits.check_choice(settings.data)
    task = (
        Detection(settings)
        if isinstance(settings, DetectorSettings)
        else Classification(settings, reuse)
    )
    data = settings.data.model_copy(update={"literal": hosts.from_leader(run.reads_literally)})
    source = hosts.on_each(lambda: _load(data, task, reuse))
    regrouped = hosts.from_leader(lambda: _if_regrouped(run, source))
    split = hosts.on_each(lambda: _split(source, settings.data, regrouped))
    hosts.require_same("data", (source.fingerprint, split.fingerprint))
    inherited = task.prepare(source, split, run)

    with contextlib.ExitStack() as held:
        described = manifest.describe(task.precision, source, split, stored_config)
        if regrouped:
            described["data_fingerprint"] = regrouped.manifest["data_fingerprint"]
        claim = run.claim(stored_config, described)
        if result := hosts.from_leader(lambda: held.enter_context(claim) or run.result()):
            say("This run has already finished.")
        else:
            run.write_split(split.table)
            if not (run.has_checkpoint() and run.has_arrays("seen")):
                used = split.table[split.table["part"] != "test"]
                run.write_arrays("seen", seen.record(source, used, inherited))
            say(f"Run folder: {run.path}")
            with runtime.explaining_exhausted_memory():
                result = _describe(settings.data.split, source, split) | task.fit_and_test(run)
            hosts.from_leader(lambda: _finish(run, result))
    tested = count(result["parts"]["test"]["examples"], source.example)
    say(f"{task.headline(result)} on {tested} of {_title(source)}; one run.")
    say(split.protocol)
    say(f"Report: {run.report}" if hosts.leading() else "Process 0 has the report.")
    return result


def _title(source: Source) -> str:
    return "SIMULATED data, a demonstration" if source.simulated else source.name


def _load(data: DataSettings, task: Classification | Detection, reuse: Reuse) -> Source:
    source = reuse(
        "source",
        (data.model_dump(exclude=SPLIT_KEYS), data.literal, task.reading),
        lambda: sources.load_checked(data, task.medium, **task.reading),
    )
    say(f"Data: {_title(source)}{bullets(source.summary, most=100)}")
    return source


def _if_regrouped(run: RunDir, source: Source) -> stored.Stored | None:
    """What the run stored, if it began on these very files in other groups."""
    if not run.has_split() or run.manifest()["data_fingerprint"] == source.fingerprint:
        return None
    earlier = stored.Stored(run.manifest(), run.split())
    return earlier if stored.is_own_data(source, earlier) else None


def _split(source: Source, data: DataSettings, regrouped: stored.Stored | None) -> splits.Split:
    # A split file is read again, so that a changed one is refused.
    if regrouped and data.split in splits.KEYS:
        say("These files are grouped otherwise now than when this run began. It keeps its split.")
        split = stored.restore_split(source, data, regrouped)
    else:
        split = splits.make(source, data)
    say(split.protocol + bullets([_describe_part(*item, source) for item in split.sizes().items()]))
    return split


def _finish(run: RunDir, result: Any) -> None:
    from uatr_jax.reporting import run_report  # Slow to import, so not before training.

    run.write_report(run_report.render(run, result))
    run.write_result(result)


def _describe(kind: str, source: Source, split: splits.Split) -> dict[str, Any]:
    return {
        "dataset": source.name,
        "simulated": source.simulated,
        "split": kind,
        "protocol": split.protocol,
        **split.leakage.as_result(),
        "example": source.example,
        "parts": split.sizes(),
        "classes": source.classes,
    }


def _describe_part(part: str, size: Mapping[str, int], source: Source) -> str:
    return (
        f"{part}: {count(size['examples'], source.example)}, {count(size['groups'], source.unit)}"
    )
