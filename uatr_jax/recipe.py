"""A config checked against the front ends, networks and losses that exist."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from uatr_jax import frontends, losses, models
from uatr_jax.config import DetectorSettings, Settings, check
from uatr_jax.errors import UatrError


def resolve(config: ConfigDict | Mapping[str, Any]) -> Settings | DetectorSettings:
    """Checks every key and name, and spells out every default."""
    settings = check(config)
    if isinstance(settings, DetectorSettings):
        return settings
    parts = {}
    for registry in (frontends.FRONTENDS, models.NETWORKS, losses.LOSSES):
        options = dict(getattr(settings, registry.section))
        name = str(options.pop("name", ""))
        parts[registry.section] = {"name": name, **registry.complete(name, **options)}
    _check_pairing(parts["frontend"]["name"], parts["model"]["name"])
    if settings.augment.warps and frontends.FRONTENDS.choices[parts["frontend"]["name"]].rank != 3:
        raise UatrError("augment.rotation, crop and flip need a map or an image, not a vector.")
    return settings.model_copy(update=parts)


def _check_pairing(frontend: str, network: str) -> None:
    gives = {name: kind.rank for name, kind in frontends.FRONTENDS.choices.items()}
    takes = {name: kind.input_rank for name, kind in models.NETWORKS.choices.items()}
    if gives[frontend] != takes[network]:
        kinds = {1: "a vector", 3: "a map"}
        raise UatrError(
            f"{network} takes {kinds[takes[network]]}, "
            f"but {frontend} gives {kinds[gives[frontend]]}.\n"
            f"  Front ends that fit {network}: "
            f"{', '.join(name for name in gives if gives[name] == takes[network])}\n"
            f"  Networks that fit {frontend}: "
            f"{', '.join(name for name in takes if takes[name] == gives[frontend])}"
        )
