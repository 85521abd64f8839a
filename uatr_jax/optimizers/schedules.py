"""The learning rate of each step.

Rates are computed apart from the train step and passed to it, so that runs of any length and any
schedule share one compiled step.
"""

import inspect
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax

from uatr_jax.config import OptimizerSettings
from uatr_jax.errors import UatrError, unknown_choice
from uatr_jax.optimizers.factories import Factories, Factory, arguments_of

Rates = Callable[[np.ndarray], np.ndarray]
"""From the numbers of steps, counted from 0, to their learning rates."""

# The first of these arguments that a schedule has is given `optimizer.learning_rate`.
PEAKS = ("peak_value", "learning_rate", "init_value", "value")
# These are given the run's number of steps, unless `optimizer.schedule_options` has them.
LENGTHS = ("total_steps", "decay_steps", "transition_steps")


def _cosine(peak_value: float, total_steps: int) -> Rates:
    return lambda steps: peak_value * np.cos(np.pi / 2 * np.minimum(steps / total_steps, 1)) ** 2


def _constant(peak_value: float) -> Rates:
    return lambda steps: np.full(np.shape(steps), peak_value)


_IN_NUMPY = {"cosine": _cosine, "constant": _constant}


def _peak_of(factory: Factory) -> str | None:
    return next((name for name in PEAKS if name in arguments_of(factory)), None)


class _Schedules(Factories):
    def lookup(self, name: str) -> Factory:
        if name not in self.choices:
            raise UatrError(unknown_choice("optimizer.schedule", name, self.choices))
        return self.choices[name]

    def is_supplied(self, factory: Factory, argument: str) -> bool:
        return argument in (_peak_of(factory), "warmup_steps")

    def options(self, name: str) -> dict[str, Any]:
        options = super().options(name)
        usual = dict.fromkeys(LENGTHS, (int | None, None)) | {"init_value": (float, 0.0)}
        return {key: usual.get(key, option) for key, option in options.items()}


def _of_optax() -> dict[str, Factory]:
    return {
        name: factory
        for name, factory in inspect.getmembers(optax.schedules, inspect.isfunction)
        if name.endswith(("_schedule", "_decay"))
    }


SCHEDULES = _Schedules("optimizer.schedule_options", _IN_NUMPY | _of_optax())


def build(settings: OptimizerSettings, total_steps: int) -> Rates:
    """A schedule without a warm-up of its own begins after a linear one."""
    factory, peak = SCHEDULES.lookup(settings.schedule), settings.learning_rate
    arguments = SCHEDULES.complete(settings.schedule, **settings.schedule_options)
    warmup = min(math.floor(settings.warmup * total_steps + 1e-4), total_steps - 1)
    if "warmup_steps" in arguments_of(factory):
        arguments["warmup_steps"], warmup = warmup, 0
    for key in arguments.keys() & set(LENGTHS):
        arguments[key] = arguments[key] or total_steps - warmup
    if key_of_peak := _peak_of(factory):
        arguments[key_of_peak] = peak

    def refusal(cause: object) -> UatrError:
        return UatrError(f"optimizer.schedule={settings.schedule} does not work: {cause}")

    try:
        schedule = factory(**arguments)
        if settings.schedule not in _IN_NUMPY:
            schedule = jax.jit(jax.vmap(schedule))
            jax.eval_shape(schedule, np.zeros(1, np.int32))
    except (TypeError, ValueError, AttributeError) as error:
        raise refusal(str(error).partition("\n")[0]) from error

    def rates(steps: np.ndarray) -> np.ndarray:
        after = np.asarray(schedule(np.maximum(steps - warmup, 0).astype(np.int32)))
        found = np.where(steps < warmup, peak * (steps + 1) / (warmup + 1), after)
        if not (usable := np.isfinite(found) & (found >= 0)).all():
            raise refusal(f"its rate at step {steps[~usable][0]} is {found[~usable][0]}.")
        return found.astype(np.float32)

    rates(np.linspace(0, total_steps - 1, 256).astype(int))  # A fault shows before the run begins.
    return rates
