"""The kinds of component that a user can register, and how each is told from the others."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from flax import nnx

from uatr_jax import frontends, losses, models, objectives, optimizers
from uatr_jax.config.registry import Registry, parameters_of
from uatr_jax.data import transforms
from uatr_jax.data.registry import DATASETS, is_dataset
from uatr_jax.errors import UatrError, bullets
from uatr_jax.optimizers import schedules

Config = Mapping[str, Any]

_RATES = ("learning_rate", "lr", "rate")
_KEYS = ("key", "rng")


@dataclasses.dataclass(frozen=True)
class Kind:
    noun: str
    form: str
    """What one looks like, for the message that refuses something else."""
    registry: Registry[Any]
    fits: Callable[[Any], bool]
    named_in: Callable[[Config], Iterable[str]]
    adapted: Callable[[Any], Any] = lambda thing: thing
    predicts: bool = False
    """Whether a finished run still needs it."""


def _extends(thing: Any, base: type) -> bool:
    return isinstance(thing, type) and issubclass(thing, base)


def _positional(thing: Any) -> list[inspect.Parameter]:
    if isinstance(thing, type) or not callable(thing):
        return []
    return [one for one in parameters_of(thing) if one.kind <= one.POSITIONAL_OR_KEYWORD]


def _required(thing: Any) -> list[str]:
    return [one.name for one in _positional(thing) if one.default is one.empty]


def _is_objective(thing: Any) -> bool:
    return _extends(thing, objectives.Objective) or len(_required(thing)) == 4


def _is_schedule(thing: Any) -> bool:
    names = {one.name for one in _positional(thing)}
    return bool(names & {*schedules.PEAKS, *schedules.LENGTHS} - set(_RATES))


def _is_optimizer(thing: Any) -> bool:
    return any(one.name in _RATES for one in _positional(thing)[:1])


def _is_loss(thing: Any) -> bool:
    names = _required(thing)
    return _extends(thing, losses.Loss) or (len(names) == 2 and names[0] == "logits")


def _as_loss(thing: Any) -> type[losses.Loss]:
    return thing if isinstance(thing, type) else losses.from_function(thing)


def _as_objective(thing: Any) -> Any:
    if isinstance(thing, type) and len(_required(thing.__init__)) != 2:  # type: ignore[misc]
        raise UatrError(
            f"An objective is built as {thing.__name__}.__init__(self, context, *, option=...)."
        )
    return thing


def _under(section: str, key: str = "name") -> Callable[[Config], list[str]]:
    return lambda config: [config.get(section, {}).get(key, "")]


KINDS = (
    Kind(
        "transform",
        "a function (key, example), @on_waveforms or @on_features of uatr_jax.transforms",
        transforms.TRANSFORMS,
        transforms.is_transform,
        lambda config: [one["name"] for one in config.get("augment", {}).get("transforms", ())],
    ),
    Kind(
        "dataset",
        "a subclass of tfds_builders.AudioClips or ImageSet, or another TFDS builder",
        DATASETS,
        is_dataset,
        lambda config: config.get("data", {}).get("name", "").split("+"),
    ),
    Kind(
        "front end",
        "a subclass of uatr_jax.frontends.FrontEnd",
        frontends.FRONTENDS,
        lambda thing: _extends(thing, frontends.FrontEnd),
        _under("frontend"),
        predicts=True,
    ),
    Kind(
        "network",
        "an NNX module, built as Mine(input_shape, num_classes, *, rngs)",
        models.NETWORKS,
        lambda thing: _extends(thing, nnx.Module) and not _is_objective(thing),
        _under("model"),
        models.as_network,
        predicts=True,
    ),
    Kind(
        "loss",
        "a function (logits, labels), or a subclass of uatr_jax.losses.Loss",
        losses.LOSSES,
        _is_loss,
        _under("loss"),
        _as_loss,
        predicts=True,
    ),
    Kind(
        "schedule",
        "a function (peak_value, total_steps) that returns an Optax schedule",
        optimizers.SCHEDULES,
        _is_schedule,
        _under("optimizer", "schedule"),
    ),
    Kind(
        "optimiser",
        "a function (learning_rate) that returns an Optax GradientTransformation",
        optimizers.OPTIMIZERS,
        _is_optimizer,
        _under("optimizer"),
    ),
    Kind(
        "objective",
        "a function (model, batch, key, progress), or a subclass of uatr_jax.objectives.Objective",
        objectives.OBJECTIVES,
        _is_objective,
        _under("objective"),
        _as_objective,
    ),
)


def kind_of(thing: Any) -> Kind:
    if kind := next((kind for kind in KINDS if kind.fits(thing)), None):
        return kind
    name = getattr(thing, "__name__", type(thing).__name__)
    if _required(thing)[:1] in [[key] for key in _KEYS]:
        raise UatrError(
            f"{name} looks like a transform. Say what it acts on: mark it "
            "@on_waveforms or @on_features, from uatr_jax.transforms."
        )
    raise UatrError(
        f"Cannot tell what kind of component {name} is. "
        "Register the class or function itself, in one of these forms:"
        + bullets([f"{kind.noun}: {kind.form}" for kind in KINDS])
    )
