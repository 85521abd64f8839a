"""What training carries from step to step: arrays only."""

from typing import Any, NamedTuple, Self

import numpy as np
import optax
from flax import nnx
from flax.training.dynamic_scale import DynamicScale
from jax import Array

from uatr_jax.optimizers import Optimizer

# Lower than the usual 65,536, so that a short run does not spend its first steps on halving it.
FIRST_LOSS_SCALE = 4096.0
STEPS_TO_DOUBLE_LOSS_SCALE = 500
_OBJECTIVE = "objective"


class Weights(NamedTuple):
    params: nnx.State
    stats: nnx.State
    """Everything that the optimiser does not move: BatchNorm, spline knots, feature scaling."""

    @classmethod
    def of(cls, module: nnx.Module) -> Self:
        return cls(*nnx.state(module, nnx.Param, ...))

    def with_objective(self, objective: "Weights") -> "Weights":
        """A model's weights, with any that the objective has beside them."""
        return Weights._make(
            nnx.State({**ours.raw_mapping, _OBJECTIVE: theirs.raw_mapping}) if theirs else ours
            for ours, theirs in zip(self, objective, strict=True)
        )

    @property
    def of_model(self) -> "Weights":
        return Weights._make(
            nnx.State({name: own for name, own in part.raw_mapping.items() if name != _OBJECTIVE})
            for part in self
        )

    @property
    def of_objective(self) -> "Weights":
        return Weights._make(nnx.State(part.raw_mapping.get(_OBJECTIVE, {})) for part in self)


class TrainState(NamedTuple):
    weights: Weights
    optimizer: optax.OptState
    step: Array
    loss_scale: DynamicScale | None = None
    """Only in float16, whose small gradients would otherwise round to zero."""

    @classmethod
    def first(cls, model: Any, objective: nnx.Module, optimizer: Optimizer) -> Self:
        weights = Weights.of(model).with_objective(Weights.of(objective))
        step: Any = np.int32(0)
        scale = loss_scale() if model.precision == "float16" else None
        return cls(weights, optimizer.init(weights.params), step, scale)


class Constants(NamedTuple):
    """What differs between seeds and folds. As arguments, they let those share one compilation."""

    seed: Array
    total_steps: Array
    class_counts: Array
    recordings: tuple[Array, ...] = ()
    """The backgrounds that transforms mix in."""
    loss: Any = None
    """Which of the step's losses is this run's, where the runs of a stack differ in that."""
    weight_decay: Any = None
    """Where they differ in that. Otherwise the optimiser holds it."""

    @classmethod
    def of(cls, seed: int, total_steps: int, class_counts: Any = (), recordings: Any = ()) -> Self:
        numbers: Any = [np.asarray(value, np.int32) for value in (seed, total_steps, class_counts)]
        return cls(*numbers)._replace(recordings=tuple(recordings))


def loss_scale(scale: float = FIRST_LOSS_SCALE, finite_steps: int = 0) -> DynamicScale:
    arrays: Any = {"scale": np.float32(scale), "fin_steps": np.int32(finite_steps)}
    return DynamicScale(growth_interval=STEPS_TO_DOUBLE_LOSS_SCALE, **arrays)
