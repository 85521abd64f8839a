"""What training carries from step to step: arrays only."""

from typing import Any, Generic, NamedTuple, TypeVar

import optax
from flax import nnx
from flax.training.dynamic_scale import DynamicScale
from jax import Array

Values = TypeVar("Values")


class Weights(NamedTuple):
    params: nnx.State
    stats: nnx.State
    """Everything that the optimiser does not move: BatchNorm, spline knots, feature scaling."""


class TrainState(NamedTuple):
    weights: Weights
    optimizer: optax.OptState
    step: Array
    loss_scale: DynamicScale | None = None
    """Only in float16, whose small gradients would otherwise round to zero."""


class Constants(NamedTuple):
    """What differs between seeds and folds. As arguments, they let those share one compilation."""

    seed: Array
    total_steps: Array
    class_counts: Array


class Totals(NamedTuple):
    """Sums over the steps of one call, of each step's means."""

    loss: Array
    accuracy: Array


class Evaluation(NamedTuple, Generic[Values]):
    loss: Values
    logits: Values
    embedding: Values

    @property
    def predicted(self) -> Any:
        return self.logits.argmax(-1)  # type: ignore[attr-defined]
