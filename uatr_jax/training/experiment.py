"""A whole run, from a config to a run folder."""

import importlib.metadata
import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from uatr_jax import runtime
from uatr_jax.config import DetectorSettings
from uatr_jax.console import count, say
from uatr_jax.data import seen, splits
from uatr_jax.data.source import Source
from uatr_jax.errors import UatrError, bullets, unknown_choice
from uatr_jax.recipe import resolve
from uatr_jax.runs import RunDir, default_workdir
from uatr_jax.training.classification import Classification
from uatr_jax.training.detection import Detection

LIBRARIES = (
    *("uatr-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint"),
    *("tensorflow-datasets", "librosa", "numpy", "soundfile", "soxr", "pillow"),
)


def train_and_evaluate(
    config: ConfigDict | Mapping[str, Any], workdir: str | Path | None = None
) -> dict[str, Any]:
    """Trains, or resumes, the run in `workdir`, and returns what its `result.json` holds."""
    settings = resolve(config)
    stored_config = settings.model_dump(mode="json")
    run = RunDir(workdir or default_workdir(stored_config))
    run.check(stored_config)
    splits.check_choice(settings.data)
    runtime.reuse_freed_memory()
    runtime.cache_compilations()
    task = (
        Detection(settings) if isinstance(settings, DetectorSettings) else Classification(settings)
    )

    source = task.load()
    for name in source.builder.catalog.not_renamed:
        raise UatrError(f"data.rename: {unknown_choice('class', name, source.classes)}")
    title = "SIMULATED data, a demonstration" if source.simulated else source.name
    say(f"Data: {title}{bullets(source.summary, most=100)}")
    split = splits.make(source, settings.data)
    say(split.protocol + bullets([_describe_part(*item, source) for item in split.sizes().items()]))
    task.prepare(source, split)

    with run.claim(stored_config, _manifest(task.precision, source, split)):
        if result := run.result():
            say("This run has already finished.")
        else:
            run.write_split(split.table)
            run.write_arrays(
                "seen", seen.record(source, split.table[split.table["part"] != "test"])
            )
            say(f"Run folder: {run.path}")
            with runtime.explaining_exhausted_memory():
                result = _describe(settings.data.split, source, split) | task.fit_and_test(run)
            from uatr_jax.reporting import run_report  # Slow to import, so not before training.

            run.write_report(run_report.render(run, result))
            run.write_result(result)
    tested = count(result["parts"]["test"]["examples"], source.example)
    say(f"{task.headline(result)} on {tested} of {title}; one run.")
    say(f"{result['protocol']}\nReport: {run.report}")
    return result


def _describe(kind: str, source: Source, split: splits.Split) -> dict[str, Any]:
    return {
        "dataset": source.name,
        "simulated": source.simulated,
        "split": kind,
        "protocol": split.protocol,
        "leaks": split.leaks,
        "example": source.example,
        "parts": split.sizes(),
        "classes": source.classes,
    }


def _describe_part(part: str, size: Mapping[str, int], source: Source) -> str:
    return (
        f"{part}: {count(size['examples'], source.example)}, {count(size['groups'], source.unit)}"
    )


def _manifest(precision: str, source: Source, split: splits.Split) -> dict[str, Any]:
    installed = {
        name: package.version
        for name in LIBRARIES
        for package in importlib.metadata.distributions(name=name)
    }
    return {
        "versions": {"python": platform.python_version(), **installed},
        "devices": [device.device_kind for device in jax.devices()],
        "precision": precision,
        "simulated": source.simulated,
        "classes": source.classes,
        "data_fingerprint": source.fingerprint,
        "split_fingerprint": split.fingerprint,
        "data_summary": source.summary,
    }
