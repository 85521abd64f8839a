"""A config checked against the front ends, networks and losses that exist."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from uatr_jax import frontends, losses, models, own_code
from uatr_jax.config import AugmentSettings, DetectorSettings, OptimizerSettings, Settings, check
from uatr_jax.config.registry import Registry
from uatr_jax.errors import UatrError
from uatr_jax.runs import RunDir

REGISTRIES: dict[type, Registry[Any]] = {
    frontends.FrontEnd: frontends.FRONTENDS,
    models.Network: models.NETWORKS,
    losses.Loss: losses.LOSSES,
}


def register(name: str, part: type) -> None:
    """Lets configs name a network, loss or front end of your own, for the rest of the process."""
    for base, registry in REGISTRIES.items():
        if isinstance(part, type) and issubclass(part, base):
            return registry.add(name, part)
    raise UatrError(
        f"{part!r} must be a subclass of uatr_jax.models.Network, uatr_jax.losses.Loss or "
        "uatr_jax.frontends.FrontEnd."
    )


def own_parts(config: Mapping[str, Any]) -> dict[str, type]:
    """The registered parts that a config uses. A detector's, which has no loss, uses none."""
    return {
        name: registry.choices[name]
        for registry in REGISTRIES.values()
        if "loss" in config and (name := config[registry.section]["name"]) not in registry.shipped
    }


def own_fingerprints(config: Mapping[str, Any]) -> dict[str, str]:
    return {name: own_code.fingerprint(part) for name, part in own_parts(config).items()}


def refuse_edited_parts(run: RunDir) -> None:
    """New code on a run's weights, or its old score under new code, would be silently wrong."""
    for name, stored in run.manifest().get("own_code", {}).items():
        if own_fingerprints(run.config())[name] != stored:
            raise UatrError(
                f"The code of {name!r} has changed since the run in {run.path} was trained. Undo "
                "the edit, or train in another --workdir. If it changes no result, delete "
                "own_code from that run's manifest.json."
            )


def unheeded(settings: Settings) -> list[str]:
    """The dotted keys that belong to another front end or optimiser than the chosen one."""
    registry = frontends.FRONTENDS
    own = registry.options(str(settings.frontend.get("name", "")))
    keys = [
        f"frontend.{key}"
        for key in settings.frontend
        if key not in own and any(key in registry.options(name) for name in registry.shipped)
    ]
    optimizer = settings.optimizer
    if optimizer.name == "lion" and optimizer.epsilon != OptimizerSettings().epsilon:
        keys.append("optimizer.epsilon")
    return keys


def _without_unheeded(settings: Settings) -> Settings:
    """Refuses such a key unless it is None, which is how a command takes one out of a file."""
    frontend = dict(settings.frontend)
    for section, key in (dotted.split(".") for dotted in unheeded(settings)):
        values = dict(getattr(settings, section))
        if values[key] is not None:
            raise UatrError(
                f"config.{section}.{key} would have no effect on {values['name']}. Remove it, "
                "or set it to None."
            )
        del frontend[key]
    return settings.model_copy(update={"frontend": frontend})


def resolve(config: ConfigDict | Mapping[str, Any]) -> Settings | DetectorSettings:
    """Checks every key and name, and spells out every default.

    A stored config goes through `runs.earlier.current` first, since defaults can change.
    """
    settings = check(config)
    if isinstance(settings, DetectorSettings):
        return settings
    settings, parts = _without_unheeded(settings), {}
    for registry in REGISTRIES.values():
        options = dict(getattr(settings, registry.section))
        name = str(options.pop("name", ""))
        parts[registry.section] = {"name": name, **registry.complete(name, **options)}
    if "absolute_level" in parts["frontend"] and "absolute_level" not in settings.frontend:
        parts["frontend"]["absolute_level"] = False  # Unlike a front end that is built alone.
    _check_pairing(parts["frontend"]["name"], parts["model"]["name"])
    _check_augmentation(settings.augment, frontends.build(**parts["frontend"]))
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


def _check_augmentation(augment: AugmentSettings, frontend: frontends.FrontEnd) -> None:
    if (augment.warps or augment.mask) and frontend.rank != 3:
        raise UatrError(
            "augment.rotation, crop, flip and mask need a map or an image, not a vector."
        )
    if (augment.channel_db or augment.noise_snr_db) and not frontend.in_decibels:
        raise UatrError(
            "augment.channel_db and noise_snr_db need a map of sound levels: frontend.name=fbank "
            "or cqt, without colour."
        )
