"""The compiled functions of training."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array, lax

from uatr_jax import runtime
from uatr_jax.config import AugmentSettings
from uatr_jax.data.augment import augment, mix, over_views
from uatr_jax.losses import Loss
from uatr_jax.models.classifier import Classifier
from uatr_jax.models.layers import BatchNorm
from uatr_jax.training import bundling, parallel
from uatr_jax.training.state import Constants, Evaluation, Totals, TrainState, Weights
from uatr_jax.types import Batch


def _weights_of(model: Classifier) -> Weights:
    return Weights(*nnx.state(model, nnx.Param, ...))


class Programs:
    """Depends on no seed, split or weights, so the repeats of a sweep trace it only once."""

    def __init__(
        self,
        model: Classifier,
        loss: Loss,
        optimizer: Callable[[Array], optax.GradientTransformation],
        augmentation: AugmentSettings | None = None,
    ) -> None:
        """`optimizer` makes one for a number of steps."""
        self._loss, self.optimizer = loss, optimizer
        self.augmentation = augmentation or AugmentSettings()
        for _, layer in nnx.iter_modules(model):
            if isinstance(layer, BatchNorm | nnx.BatchNorm):
                layer.axis_name = parallel.shared_axis()
        model.train()
        self._training = nnx.graphdef(model)
        model.eval()
        self._evaluating = nnx.graphdef(model)

        jit = functools.partial(
            jax.jit,
            out_shardings=parallel.everywhere(),
            compiler_options=runtime.compiler_options(),
        )
        train = parallel.over_devices(self._train_some, agree=True)
        self.train = jit(
            lambda state, batches, *rest: train((state, *rest), batches), donate_argnums=0
        )
        self.evaluate = {
            averaged: jit(
                parallel.over_devices(functools.partial(self._evaluate_one, averaged), agree=False)
            )
            for averaged in (False, True)
        }
        self.refit = jit(self._refit)

    def _bound_loss(self, constants: Constants) -> Loss:
        return dataclasses.replace(self._loss, class_counts=constants.class_counts)

    def _train_some(
        self, shared: tuple[TrainState, Array, Constants], batches: Batch
    ) -> tuple[TrainState, Totals]:
        state, count, constants = shared

        def advance(
            index: Array | int, carry: tuple[TrainState, Totals]
        ) -> tuple[TrainState, Totals]:
            batch = jax.tree.map(lambda x: x[index], batches)
            state, totals = self._train_one(carry[0], batch, constants)
            return state, jax.tree.map(jnp.add, carry[1], totals)

        start = (state, Totals(jnp.float32(0), jnp.float32(0)))
        return (
            advance(0, start)
            if len(batches.labels) == 1
            else lax.fori_loop(0, count, advance, start)
        )

    def _train_one(
        self, state: TrainState, batch: Batch, constants: Constants
    ) -> tuple[TrainState, Totals]:
        # Keyed by place in the whole batch, so that dropout does not depend on the devices.
        places = lax.axis_index(parallel.AXIS) * len(batch.labels) + jnp.arange(len(batch.labels))
        key = jax.random.fold_in(jax.random.key(constants.seed), state.step)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, places)
        features = augment(self.augmentation, batch.features, keys)
        targets: list[tuple[Array, Array | float]] = [(batch.labels, 1.0)]
        if strength := self.augmentation.mixup:
            # With the example before it in the whole batch, whichever device holds that.
            whole = lax.all_gather((features, batch.labels), parallel.AXIS, tiled=True)
            others, other_labels = (part[places - 1] for part in whole)
            features, share = mix(strength, features, others, keys)
            targets = [(batch.labels, share), (other_labels, 1 - share)]
        done = (state.step + 0.5) / constants.total_steps

        def objective(params: nnx.State) -> tuple[Array, Any]:
            model = nnx.merge(self._training, params, state.weights.stats, copy=True)
            outputs = model(features, keys)
            of = self._bound_loss(constants).in_training
            loss = jnp.mean(sum(share * of(outputs, labels, done) for labels, share in targets))
            totals = Totals(loss, (outputs.logits.argmax(-1) == batch.labels).mean())
            return loss + model.network.penalty(), (_weights_of(model).stats, totals)

        params = state.weights.params
        gradients, (stats, totals) = jax.grad(objective, has_aux=True)(params)
        if axis := parallel.shared_axis():
            gradients, totals = lax.pmean((gradients, totals), axis)
        method = self.optimizer(constants.total_steps)
        params, optimizer = bundling.update(method, gradients, state.optimizer, params)
        return TrainState(Weights(params, stats), optimizer, state.step + 1), totals

    def _evaluate_one(
        self, averaged: bool, shared: tuple[Weights, Constants], batches: Batch
    ) -> Evaluation[Array]:
        (weights, constants), ([features], [labels]) = shared, batches
        model = nnx.merge(self._evaluating, *weights)
        logits, embedding = (
            over_views(self.augmentation, model, features) if averaged else model(features)
        )
        return Evaluation(self._bound_loss(constants)(logits, labels), logits, embedding)

    def _refit(self, weights: Weights, embeddings: Array) -> Weights:
        model = nnx.merge(self._evaluating, *weights, copy=True)
        model.network.refit(embeddings)
        return _weights_of(model)


class Steps:
    """One run's use of `programs`. Batches are `[steps, batch, ...]` arrays."""

    def __init__(
        self,
        programs: Programs,
        model: Classifier,
        class_counts: Any,
        total_steps: int,
        seed: int = 0,
    ) -> None:
        self._programs, self._initial, self.refit = programs, _weights_of(model), programs.refit
        given = (np.asarray(value, np.int32) for value in (seed, total_steps, class_counts))
        self._constants = parallel.replicate(Constants._make(given))

    def initial_state(self) -> TrainState:
        # Adam and Lion start from zeros, which JAX would compile a program for, shape by shape.
        init = self._programs.optimizer(jnp.int32(1)).init
        shapes = jax.eval_shape(init, self._initial.params)
        optimizer = jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes)
        return parallel.replicate(TrainState(self._initial, optimizer, jnp.int32(0)))

    def train(self, state: TrainState, batches: Batch, count: int) -> tuple[TrainState, Totals]:
        """Takes a step on each of the first `count` batches. `state` is used up."""
        return self._programs.train(state, batches, np.int32(count), self._constants)

    def lower(self, state: TrainState, batches: Batch) -> jax.stages.Lowered:
        return self._programs.train.lower(state, batches, np.int32(1), self._constants)

    def evaluate(self, weights: Weights, batches: Batch, final: bool = False) -> Evaluation[Array]:
        """Of one batch. Views are averaged only when `final`, to keep the epochs short."""
        averaged = final and self._programs.augmentation.average_views
        return self._programs.evaluate[averaged]((weights, self._constants), batches)
