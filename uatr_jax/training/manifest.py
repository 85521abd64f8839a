"""What a run's `manifest.json` says of its data, its code and the machine that trained it."""

import importlib.metadata
import platform
from collections.abc import Mapping
from typing import Any

import jax

from uatr_jax.components.recipe import own_fingerprints, own_parts
from uatr_jax.data.dataset import Dataset
from uatr_jax.data.splits import Split
from uatr_jax.process import hosts
from uatr_jax.runs import RunDir

LIBRARIES = (
    "uatr-jax",
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "orbax-checkpoint",
    "tensorflow-datasets",
    "librosa",
    "numpy",
    "soundfile",
    "soxr",
    "pillow",
)


def _machine(precision: str) -> dict[str, Any]:
    installed = {
        name: package.version
        for name in LIBRARIES
        for package in importlib.metadata.distributions(name=name)
    }
    return {
        "versions": {"python": platform.python_version(), **installed},
        "devices": [device.device_kind for device in jax.devices()],
        "precision": precision,
    }


def record_attempt(run: RunDir, precision: str, first_step: int, total_steps: int) -> None:
    """Names the machine that trains from `first_step` on, and lists any that trained before it."""
    if not hosts.leading() or first_step == total_steps:
        return
    if first_step == 0:  # An attempt that left no checkpoint may have had a fault, since mended.
        run.update_manifest({"own_code": own_fingerprints(run.config())})
    stored, machine = run.manifest(), _machine(precision)
    last = {key: stored[key] for key in machine}
    if last == machine:
        return
    earlier = stored["earlier_attempts"]
    if first_step > max((attempt["until_step"] for attempt in earlier), default=0):
        earlier = [*earlier, last | {"until_step": first_step}]
    run.update_manifest(machine | {"earlier_attempts": earlier})


def describe(
    precision: str, dataset: Dataset, split: Split, config: Mapping[str, Any]
) -> dict[str, Any]:
    return {
        **_machine(precision),
        "earlier_attempts": [],
        "simulated": dataset.simulated,
        "classes": dataset.classes,
        "data_fingerprint": dataset.fingerprint,
        "given_fingerprint": dataset.given_fingerprint,
        "contents_fingerprint": dataset.contents_fingerprint,
        "files": len(dataset.used_files),
        "own_parts": list(own_parts(config)),
        "own_code": own_fingerprints(config),
        "split_fingerprint": split.fingerprint,
        "background_fingerprint": None,
        "data_summary": dataset.summary,
    }
