"""Optimisers: any of Optax's, or a registered function that makes one from a learning rate.

A config names one with `optimizer.name`, and its schedule with `optimizer.schedule`.

Example:
    >>> {"adamw", "lion", "muon"} <= set(uatr_jax.optimizers.OPTIMIZERS.choices)
    True
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr

from uatr_jax.config import OptimizerSettings
from uatr_jax.errors import UatrError, unknown_choice
from uatr_jax.optimizers.factories import Factories, Factory, arguments_of, is_of_optax
from uatr_jax.optimizers.schedules import SCHEDULES

__all__ = ["OPTIMIZERS", "SCHEDULES", "Optimizer", "build", "resolve", "try_a_step", "unheeded"]

# What some of Optax's functions call the arguments that the shared keys stand for.
_IN_OPTAX = {
    "momentum": "b1",
    "epsilon": "eps",
    "weight_decay": "weight_decay_rate",
    "mask": "weight_decay_mask",
}
# With None, these keys take the optimiser's own default.
_OPTIONAL_KEYS = ("momentum", "epsilon")
# Lion has no epsilon. Its configs hold Adam's, which does nothing.
_IDLE = {("lion", "epsilon"): 1e-8}
# Their state holds a schedule's count of steps, which is part of a checkpoint.
_COUNTING = ("adam", "adamw", "lion")
# These treat every number alike, and their state starts from zeros.
_ELEMENTWISE = (*_COUNTING, "sgd")
_UNUSABLE = {
    "lbfgs": "it searches along a line over all the data",
    "sophia": "it evaluates the loss itself",
    "dpsgd": "it needs the gradient of each example",
    **dict.fromkeys(
        ("schedule_free_adamw", "schedule_free_sgd"),
        "it must be scored with other weights than those that it trains",
    ),
}


def _argument_for(factory: Factory, key: str) -> str | None:
    names = (key, _IN_OPTAX[key]) if is_of_optax(factory) else (key,)
    return next((name for name in names if name in arguments_of(factory)), None)


def _rate_of(factory: Factory) -> str:
    return next(iter(arguments_of(factory)), "")


def _of_optax() -> dict[str, Factory]:
    return {
        name: factory
        for module in (optax.contrib, optax)
        for name, factory in vars(module).items()
        if name.islower() and not name.startswith(("_", "scale_by_")) and name not in _UNUSABLE
        if (code := getattr(getattr(factory, "func", factory), "__code__", None))
        if code.co_argcount and code.co_varnames[0].endswith("learning_rate")
    }


class _Optimizers(Factories):
    def lookup(self, name: str) -> Factory:
        if name in _UNUSABLE and name not in self.choices:
            raise UatrError(f"optimizer.name={name} cannot be used here, since {_UNUSABLE[name]}.")
        return super().lookup(name)

    def is_supplied(self, factory: Factory, argument: str) -> bool:
        shared = [_argument_for(factory, key) for key in _IN_OPTAX]
        return argument in (_rate_of(factory), *shared, *OptimizerSettings.model_fields)


OPTIMIZERS = _Optimizers("optimizer", _of_optax())


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """An Optax optimiser that is given its learning rate anew in each step."""

    at_rate: Callable[..., optax.GradientTransformation]
    peak_rate: float = 1.0
    joins: Callable[[Array], bool] | None = None
    """Which parameters may be stepped as one array. Only for an optimiser that treats each of
    their numbers alike, and whose state starts from zeros."""

    def init(self, params: Any) -> optax.OptState:
        def init(params: Any) -> optax.OptState:
            return _keys_as_numbers(self.at_rate(self.peak_rate).init(params))

        if not self.joins:
            return jax.device_get(jax.jit(init)(params))
        # JAX would compile a program to make the zeros.
        shapes = jax.eval_shape(init, params)
        return jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes)

    def at(
        self, rate: Array, loss: Array | float, weight_decay: Array | None = None
    ) -> optax.GradientTransformation:
        """For one step. Some optimisers size it by that step's loss.

        A `weight_decay` takes the place of the configured one.
        """
        changes = {} if weight_decay is None else {"weight_decay": weight_decay}
        optimizer = optax.with_extra_args_support(self.at_rate(rate, **changes))

        def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
            if not self.joins:
                state = jax.tree.map(_as_key_if, jax.eval_shape(optimizer.init, params), state)
            updates, state = optimizer.update(gradients, state, params, value=loss)
            return updates, _keys_as_numbers(state)

        return optax.GradientTransformation(self.init, update)


def _is_key(array: Any) -> bool:
    return jax.dtypes.issubdtype(getattr(array, "dtype", float), jax.dtypes.prng_key)


def _keys_as_numbers(state: optax.OptState) -> optax.OptState:
    """A checkpoint can hold a random key only so."""
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, state)


def _as_key_if(like: Any, array: Array) -> Array:
    return jax.random.wrap_key_data(array) if _is_key(like) else array


def _decayed(params: Any) -> Any:
    """All but the biases and the scales of norms. Attention's biases have several axes."""
    return jax.tree.map_with_path(
        lambda path, leaf: leaf.ndim > 1 and "bias" not in jax.tree_util.keystr(path), params
    )


def _transformation(
    settings: OptimizerSettings, rate: Any, **changes: Array
) -> optax.GradientTransformation:
    """Weight decay is the optimiser's own if it has one, as AdamW has, and else an L2 term."""
    settings = settings.model_copy(update=changes)
    factory, arguments = OPTIMIZERS.lookup(settings.name), settings.own_options
    mask = None if settings.decay_biases_and_norms else _decayed
    shared = {key: getattr(settings, key) for key in ("momentum", "epsilon", "weight_decay")}
    for key, value in (shared | {"mask": mask}).items():
        if value is not None and (argument := _argument_for(factory, key)):
            arguments[argument] = value
    optimizer = factory((lambda _: rate) if settings.name in _COUNTING else rate, **arguments)
    if not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(f"it returns {type(optimizer).__name__}, not a GradientTransformation.")
    if not _argument_for(factory, "weight_decay"):
        optimizer = optax.chain(optax.add_decayed_weights(settings.weight_decay, mask), optimizer)
    if settings.clip_norm:
        optimizer = optax.chain(optax.clip_by_global_norm(settings.clip_norm), optimizer)
    return optimizer


def build(settings: OptimizerSettings) -> Optimizer:
    def joins(parameter: Array) -> bool:
        # Joined parameters have one axis, and are not decayed where those with one are not.
        return settings.decay_biases_and_norms or parameter.ndim <= 1

    return Optimizer(
        functools.partial(_transformation, settings),
        settings.learning_rate,
        joins if settings.name in _ELEMENTWISE else None,
    )


def unheeded(settings: OptimizerSettings) -> list[str]:
    """The keys that are set, and belong to another optimiser than the chosen one."""
    factory, own = OPTIMIZERS.lookup(settings.name), OPTIMIZERS.options(settings.name)
    shared = [
        key
        for key in _OPTIONAL_KEYS
        if getattr(settings, key) not in (None, _IDLE.get((settings.name, key)))
        if not _argument_for(factory, key)
    ]
    return shared + [
        key
        for key in settings.own_options
        if key not in arguments_of(factory) and key not in own
        if key in _IN_OPTAX.values()
        or any(key in OPTIMIZERS.options(other) for other in OPTIMIZERS.choices)
    ]


def _own_options(settings: OptimizerSettings) -> dict[str, Any]:
    """Optax's defaults are not spelt out, since they differ between its versions."""
    factory, known = OPTIMIZERS.lookup(settings.name), OPTIMIZERS.options(settings.name)
    stands_for = {_argument_for(factory, key): key for key in _OPTIONAL_KEYS}
    for key in settings.own_options.keys() - known.keys():
        if key in stands_for:
            raise UatrError(f"config.optimizer.{key} is called optimizer.{stands_for[key]} here.")
        choices = [*OptimizerSettings.model_fields, *known]
        raise UatrError(f"config.optimizer: {unknown_choice('key', key, choices)}")
    options = OPTIMIZERS.complete(settings.name, **settings.own_options)
    if settings.name in OPTIMIZERS.shipped:
        return {key: value for key, value in options.items() if value != known[key][1]}
    return options


def try_a_step(settings: OptimizerSettings, params: Any) -> None:
    """Traces one, so that an optimiser that cannot take it is refused before a run begins."""
    optimizer = build(settings)

    def init(params: Any) -> optax.OptState:
        return _keys_as_numbers(optimizer.at_rate(optimizer.peak_rate).init(params))

    def step(rate: Array, state: optax.OptState, params: Any) -> Any:
        return optimizer.at(rate, 1.0).update(params, state, params)

    try:
        traced = jax.make_jaxpr(step)(np.float32(1), jax.eval_shape(init, params), params).jaxpr
    except (TypeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise UatrError(f"optimizer.name={settings.name} cannot take a step: {cause}") from error
    heeds_rate = dce_jaxpr(traced, [True] * len(traced.outvars))[1][0]
    if not heeds_rate and (settings.schedule != "constant" or settings.warmup):
        raise UatrError(
            f"optimizer.name={settings.name} keeps the learning rate that it began with. Set "
            "optimizer.schedule=constant and optimizer.warmup=0."
        )


def resolve(settings: OptimizerSettings) -> OptimizerSettings:
    """Checks the optimiser's and the schedule's own keys, and fills in the shared ones."""
    factory = OPTIMIZERS.lookup(settings.name)
    values = {key: getattr(settings, key) for key in OptimizerSettings.model_fields}
    for key in _OPTIONAL_KEYS:
        argument = _argument_for(factory, key)
        idle = _IDLE.get((settings.name, key))
        default = arguments_of(factory)[argument].default if argument else idle
        if values[key] is None and isinstance(default, float) and 0 < default < 1:
            values[key] = default
    SCHEDULES.complete(settings.schedule, **settings.schedule_options)
    has_own_decay = _argument_for(factory, "weight_decay")
    if has_own_decay and not settings.decay_biases_and_norms and not _argument_for(factory, "mask"):
        raise UatrError(
            f"optimizer.decay_biases_and_norms=False needs an optimiser with a `mask` or "
            f"`weight_decay_mask` argument, which {settings.name} lacks."
        )
    resolved = OptimizerSettings(**values, **_own_options(settings))
    # A user's own may go by the network's layers, so it is tried once that is built.
    is_usual = resolved.name in _ELEMENTWISE and not resolved.own_options
    if resolved.name in OPTIMIZERS.shipped and not is_usual:
        try_a_step(resolved, {"kernel": np.ones((2, 2), np.float32)})
    return resolved
