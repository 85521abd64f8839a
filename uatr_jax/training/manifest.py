"""What a run's `manifest.json` says of its data, its code and the machine that trained it."""

import importlib.metadata
import platform
from collections.abc import Mapping
from typing import Any

import jax

from uatr_jax.data.source import Source
from uatr_jax.data.splits import Split
from uatr_jax.recipe import own_parts

LIBRARIES = (
    *("uatr-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint"),
    *("tensorflow-datasets", "librosa", "numpy", "soundfile", "soxr", "pillow"),
)


def describe(
    precision: str, source: Source, split: Split, config: Mapping[str, Any]
) -> dict[str, Any]:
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
        "contents_fingerprint": source.contents_fingerprint,
        "files": len(source.builder.entries),
        "own_parts": own_parts(config),
        "split_fingerprint": split.fingerprint,
        "data_summary": source.summary,
    }
