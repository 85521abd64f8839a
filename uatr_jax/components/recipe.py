"""A config checked against the components that exist, the user's own among them."""

from collections.abc import Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from uatr_jax import frontends, losses, models, objectives, optimizers
from uatr_jax.components import own_code
from uatr_jax.components.kinds import KINDS, Kind, kind_of
from uatr_jax.config import NetworkSettings, RunSettings, Settings, check
from uatr_jax.config.registry import Registry
from uatr_jax.data import transforms
from uatr_jax.errors import UatrError
from uatr_jax.runs import RunDir

IDENTITY = "identity"
MODEL_REGISTRIES: tuple[Registry[Any], ...] = (frontends.FRONTENDS, models.NETWORKS, losses.LOSSES)


def register(name: str, thing: Any) -> None:
    """Lets configs name a component of your own, for the rest of the process.

    Its keyword-only arguments become config keys, checked against their annotations.

    Args:
        name: what a config calls it, as in `optimizer.name`.
        thing: a network, front end, loss, dataset, transform, objective, or a function that makes
            an Optax optimiser or schedule. Its base class or its arguments tell which.

    Example:
        >>> import optax
        >>> def sign_descent(learning_rate, *, decay: float = 0.9):
        ...     return optax.chain(optax.ema(decay), optax.sign_sgd(learning_rate))
        >>> uatr_jax.register("sign_descent", sign_descent)
        >>> config = uatr_jax.load_config("configs/bahtnet.py")
        >>> config.optimizer = dict(name="sign_descent", decay=0.8)
    """
    if not isinstance(name, str) or not name:
        raise UatrError(
            f"register takes a name, and then the component (got {name!r} as the name)."
        )
    kind = kind_of(thing)
    kind.registry.add(name, kind.adapted(thing), written=thing)


def _own(config: Mapping[str, Any]) -> Iterator[tuple[Kind, str]]:
    for kind in KINDS:
        for name in kind.named_in(config):
            if name in kind.registry.choices and name not in kind.registry.shipped:
                yield kind, name


def own_parts(config: Mapping[str, Any]) -> list[str]:
    """The names of the user's components without which a run of this config cannot predict."""
    return [name for kind, name in _own(config) if kind.predicts]


def own_fingerprints(config: Mapping[str, Any]) -> dict[str, str]:
    """Of all the user's components in a config. Those that only train are named with their kind."""
    return {
        name if kind.predicts else f"{kind.noun}:{name}": own_code.fingerprint(
            kind.registry.as_written[name]
        )
        for kind, name in _own(config)
    }


def refuse_edited_parts(run: RunDir, predicting: bool = False) -> None:
    """New code on a run's weights, or its old score under new code, would be silently wrong."""
    manifest = run.manifest()
    names = manifest["own_parts"] if predicting else manifest["own_code"]
    now = own_fingerprints(run.config()) if names else {}
    for name, stored in manifest["own_code"].items():
        if name in names and now.get(name) != stored:
            raise UatrError(
                f"The code of {name!r} has changed since the run in {run.path} was trained. Undo "
                "the edit, or train in another --workdir. If it changes no result, delete "
                "own_code from that run's manifest.json."
            )


def model_settings(run: RunDir) -> Settings:
    """A classifier's stored settings. Only its front end, network and loss are looked up."""
    config = run.config()
    for name in set(run.manifest()["own_parts"]) - set(own_parts(config)):
        raise UatrError(
            f"{run.path} uses {name!r}, which is not part of uatr-jax, and a run holds no "
            "code. Give the config file that registers it: --config=FILE."
        )
    refuse_edited_parts(run, predicting=True)
    if not isinstance(settings := check(config), Settings):
        raise UatrError(f"{run.path} holds a detector, where a classifier is needed.")
    return _with_model_parts(settings)


def _unheeded_by_frontend(settings: Settings) -> list[str]:
    registry = frontends.FRONTENDS
    own = registry.options(str(settings.frontend.get("name", "")))
    return [
        key
        for key in settings.frontend
        if key not in own and any(key in registry.options(name) for name in registry.shipped)
    ]


def unheeded(settings: Settings) -> list[str]:
    """The dotted keys that belong to another front end or optimiser than the chosen one."""
    return [f"frontend.{key}" for key in _unheeded_by_frontend(settings)] + [
        f"optimizer.{key}" for key in optimizers.unheeded(settings.optimizer)
    ]


def _without(keys: list[str], section: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Refuses such a key unless it is None, which is how a command takes one out of a file."""
    for key in keys:
        if values[key] is not None:
            raise UatrError(
                f"config.{section}.{key} would have no effect on {values['name']}. Remove it, "
                "or set it to None."
            )
    return {key: value for key, value in values.items() if key not in keys}


def _complete(registry: Registry[Any], section: Mapping[str, Any]) -> dict[str, Any]:
    options = dict(section)
    name = str(options.pop("name", ""))
    return {"name": name, **registry.complete(name, **options)}


def _with_model_parts(settings: Settings) -> Settings:
    model, loss = (
        _complete(models.NETWORKS, settings.model),
        _complete(losses.LOSSES, settings.loss),
    )
    given, unheeded = settings.frontend, _unheeded_by_frontend(settings)
    if given.get("name") == IDENTITY:  # It stands in for any config's front end, options and all.
        rank = models.NETWORKS.lookup(model["name"]).input_rank
        given = given | dict.fromkeys(unheeded) | {"rank": rank}
    given = _without(unheeded, "frontend", given)
    frontend = _complete(frontends.FRONTENDS, given)
    if "absolute_level" in frontend and "absolute_level" not in given:
        frontend["absolute_level"] = False  # Unlike a front end that is built alone.
    return settings.model_copy(update={"frontend": frontend, "model": model, "loss": loss})


def _with_classifier_parts(settings: Settings) -> Settings:
    settings = _with_model_parts(settings)
    _check_pairing(settings.frontend["name"], settings.model["name"])
    objective = _complete(objectives.OBJECTIVES, settings.objective)
    if settings.augment.mixup and not objectives.takes(objective["name"], "mixup"):
        raise UatrError(
            f"config.augment.mixup would have no effect, since the objective {objective['name']} "
            "has no `mixup` argument. Set it to 0."
        )
    frontend = frontends.build(**settings.frontend)
    is_pretrained_clap = (settings.model["name"], settings.train.start_from) == (
        "clap",
        "pretrained",
    )
    if is_pretrained_clap and (frontend.image_size or not frontend.keeps_its_units):
        raise UatrError(
            "CLAP's weights mean nothing on other features than those it was trained on. Use "
            "frontend.name=clap_mel without an image_size, as configs/clap_audio.py does."
        )
    augment = transforms.resolve(settings.augment, frontend)
    return settings.model_copy(update={"augment": augment, "objective": objective})


def resolve(config: ConfigDict | Mapping[str, Any]) -> RunSettings:
    """Checks every key and name, and spells out the defaults."""
    if not isinstance(settings := check(config), NetworkSettings):
        return settings
    if isinstance(settings, Settings):
        settings = _with_classifier_parts(settings)
    given = settings.optimizer
    heeded = _without(optimizers.unheeded(given), "optimizer", dict(given))
    return settings.model_copy(update={"optimizer": optimizers.resolve(type(given)(**heeded))})


def _check_pairing(frontend: str, network: str) -> None:
    """None stands for any rank. `identity` takes its own from the network, and checks it itself."""
    gives = {name: kind.rank for name, kind in frontends.FRONTENDS.choices.items()}
    takes = {name: kind.input_rank for name, kind in models.NETWORKS.choices.items()}
    gives[IDENTITY] = None

    def fit(frontend: str, network: str) -> bool:
        return None in (gives[frontend], takes[network]) or gives[frontend] == takes[network]

    if not fit(frontend, network):
        kinds = {1: "a vector", 2: "a sequence", 3: "a map"}
        raise UatrError(
            f"{network} takes {kinds[takes[network]]}, "
            f"but {frontend} gives {kinds[gives[frontend]]}.\n"
            f"  Front ends that fit {network}: "
            f"{', '.join(name for name in gives if fit(name, network))}\n"
            f"  Networks that fit {frontend}: "
            f"{', '.join(name for name in takes if fit(frontend, name))}"
        )
