"""Which settings make a run the run that it is, and the folder that they give it by default.

Both follow from the defaults in the config's schema and in the components' constructors. So a new
key needs no mention here: a stored run has it at its default, and no folder's name changes.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from uatr_jax.config import check
from uatr_jax.config.augment import without_paths
from uatr_jax.config.registry import Registry
from uatr_jax.io import files

DEFAULT_PARENT = Path("runs")
# Where the data lie, what they are called and how fast they are fed do not make another run.
# Fingerprints guard the data themselves.
_INCIDENTAL = (
    "data.path",
    "data.annotations",
    "data.title",
    "data.download",
    "data.skip_unreadable",
    "data.literal",
    "train.steps_per_call",
    "train.feature_memory_gb",
    "train.host_memory_gb",
    "train.deterministic",
)


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in config.items():
        nested = isinstance(value, Mapping)
        flat.update(flatten(value, f"{prefix}{key}.") if nested else {prefix + key: value})
    return flat


def _defaults(settings: BaseModel | Mapping[str, Any], section: str) -> dict[str, Any]:
    """Those of a section's schema, or of the options of the component that a dictionary names."""
    if isinstance(settings, BaseModel):
        return {
            key: field.get_default(call_default_factory=True)
            for key, field in type(settings).model_fields.items()
            if not field.is_required()
        }
    registry, name = Registry.by_section.get(section), str(settings.get("name"))
    if registry is None or name not in registry.choices:
        return {}
    return {key: usual for key, (_, usual) in registry.options(name).items() if usual is not ...}


def _plain(value: Any, with_defaults: bool, section: str = "") -> Any:
    """Settings as JSON holds them, with every key that is at its default or with none."""
    if isinstance(value, list | tuple):
        return [_plain(item, with_defaults, section) for item in value]
    if not isinstance(value, BaseModel | Mapping):
        return to_jsonable_python(value, fallback=repr)
    usual, own = (
        {key: _plain(item, with_defaults, section or key) for key, item in dict(values).items()}
        for values in (_defaults(value, section), value)
    )
    if with_defaults:
        return usual | own
    return {key: item for key, item in own.items() if key not in usual or item != usual[key]}


def _decisive(config: Mapping[str, Any], with_defaults: bool) -> dict[str, Any]:
    flat = flatten(_plain(check(config), with_defaults))
    return {key: value for key, value in flat.items() if key not in _INCIDENTAL}


def identity(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that decide a run's result, under dotted keys."""
    decisive = _decisive(config, with_defaults=True)
    if "augment.transforms" in decisive:
        decisive["augment.transforms"] = without_paths(decisive["augment.transforms"])
    return decisive


def folder_prefix(config: Mapping[str, Any]) -> str:
    return f"{config['model'].get('name')}-{config['data']['name']}-"


def default_workdir(config: Mapping[str, Any]) -> Path:
    """The same command comes back to the same folder, and any other gets its own."""
    chosen = _decisive(config, with_defaults=False)
    annotations = [str(path) for path in [config["data"].get("annotations")] if path]
    tag = files.fingerprint([chosen, config["data"]["path"], *annotations])
    return DEFAULT_PARENT / f"{folder_prefix(config)}{tag[:6]}"
