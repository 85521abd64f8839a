"""A classifier's outputs for kept features, on all the devices."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import numpy as np
from jax import Array

from uatr_jax.data.dataset import Dataset
from uatr_jax.data.features import Features, in_rows_of
from uatr_jax.data.splits import Split
from uatr_jax.frontends import FrontEnd
from uatr_jax.inference.scoring import Scoring
from uatr_jax.losses import Loss
from uatr_jax.ops import tuning
from uatr_jax.ops.precision import full_float32
from uatr_jax.process.console import progress
from uatr_jax.training import parallel
from uatr_jax.training.state import Weights

Values = TypeVar("Values")


class Evaluation(NamedTuple, Generic[Values]):
    loss: Values
    logits: Values
    embedding: Values

    @property
    def predicted(self) -> Any:
        return self.logits.argmax(-1)  # type: ignore[attr-defined]


@dataclasses.dataclass(frozen=True)
class Trained:
    """A run's chosen weights, with its data."""

    dataset: Dataset
    split: Split
    frontend: FrontEnd
    features: Features
    evaluate: Callable[[Features, np.ndarray, np.ndarray], Evaluation[np.ndarray]]
    """`(features, rows, labels)`, for features of any clips or images."""
    on: Callable[[np.ndarray], Evaluation[np.ndarray]]
    """The same for rows of the dataset, by the shortest way."""


class Evaluator:
    """Compiles the function that `predict` scores with. Like a `Step`, it serves many runs."""

    def __init__(
        self, scoring: Scoring, loss: Loss, has_views: bool = False, deterministic: bool = False
    ) -> None:
        self.scoring, self._loss, self._has_views = scoring, loss, has_views
        self._evaluate = {
            views: parallel.jit(
                parallel.over_devices(functools.partial(self._one_batch, views), agree=False),
                deterministic,
            )
            for views in (False, True)
        }
        self.refit = parallel.jit(self._refit, deterministic)

    def _one_batch(
        self, views: bool, shared: tuple[Weights, Array], batches: tuple[Array, Array]
    ) -> Evaluation[Array]:
        (weights, class_counts), ([features], [labels]) = shared, batches
        with full_float32():
            logits, embedding = self.scoring.outputs(weights, features, views)
            loss = dataclasses.replace(self._loss, class_counts=class_counts)
            return Evaluation(loss(logits, labels), logits, embedding)

    def _refit(self, weights: Weights, embeddings: Array) -> Weights:
        model = self.scoring.model(weights)
        with full_float32():
            model.network.refit(embeddings)
        return Weights.of(model)

    def __call__(
        self,
        weights: Weights,
        features: Features,
        rows: np.ndarray,
        labels: np.ndarray,
        *,
        class_counts: Any,
        batch_size: int,
        final: bool = False,
    ) -> Evaluation[np.ndarray]:
        """One result for each of `rows`. Views are averaged only when `final`, to save time."""
        calls = list(in_rows_of(rows, batch_size * tuning.current().evaluation_batches)[:, None])
        evaluate, results = self._evaluate[final and self._has_views], []
        found = progress("Scoring", features.batches(calls), total=len(calls), disable=not final)
        for own, inputs in zip(calls, found, strict=True):
            results.append(evaluate((weights, class_counts), (inputs, labels[own])))
            # Or batches from the host would pile up in the queue.
            jax.block_until_ready(results[-2:-1])
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(rows)], *results)
