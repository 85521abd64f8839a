"""The compiled functions of training."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array, lax

from uatr_jax import runtime
from uatr_jax.losses import Loss
from uatr_jax.models.classifier import Classifier
from uatr_jax.models.layers import BatchNorm
from uatr_jax.training import parallel
from uatr_jax.training.state import Evaluation, Totals, TrainState, Weights
from uatr_jax.types import Batch


def _weights_of(model: Classifier) -> Weights:
    return Weights(*nnx.state(model, nnx.Param, ...))


class Steps:
    """Batches are `[steps, batch, ...]` arrays, placed as `parallel.by_example()`."""

    def __init__(
        self, model: Classifier, loss: Loss, optimizer: optax.GradientTransformation, seed: int = 0
    ) -> None:
        self._loss, self._optimizer, self._seed = loss, optimizer, seed
        self._initial = _weights_of(model)
        for _, layer in nnx.iter_modules(model):
            if isinstance(layer, BatchNorm | nnx.BatchNorm):
                layer.axis_name = parallel.AXIS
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
            lambda state, batches, count: train((state, count), batches), donate_argnums=0
        )
        """`(state, batches, count) -> (state, totals)` for the first `count` batches."""
        self.evaluate = jit(parallel.over_devices(self._evaluate, agree=False))
        """`(weights, batches) -> Evaluation` for one batch."""
        self.refit = jit(self._refit)
        self.copy = jit(lambda tree: jax.tree.map(jnp.copy, tree))

    def initial_state(self) -> TrainState:
        optimizer = jax.jit(self._optimizer.init)(self._initial.params)
        return self.copy(parallel.replicate(TrainState(self._initial, optimizer, jnp.int32(0))))

    def _train_some(
        self, shared: tuple[TrainState, Array], batches: Batch
    ) -> tuple[TrainState, Totals]:
        state, count = shared

        def advance(
            index: Array | int, carry: tuple[TrainState, Totals]
        ) -> tuple[TrainState, Totals]:
            state, totals = self._train_one(carry[0], jax.tree.map(lambda x: x[index], batches))
            return state, jax.tree.map(jnp.add, carry[1], totals)

        start = (state, Totals(jnp.float32(0), jnp.float32(0)))
        return (
            advance(0, start)
            if len(batches.labels) == 1
            else lax.fori_loop(0, count, advance, start)
        )

    def _train_one(self, state: TrainState, batch: Batch) -> tuple[TrainState, Totals]:
        # Keyed by place in the whole batch, so that dropout does not depend on the devices.
        places = lax.axis_index(parallel.AXIS) * len(batch.labels) + jnp.arange(len(batch.labels))
        key = jax.random.fold_in(jax.random.key(self._seed), state.step)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, places)

        def objective(params: nnx.State) -> tuple[Array, Any]:
            model = nnx.merge(self._training, params, state.weights.stats, copy=True)
            logits = model(batch.features, keys).logits
            loss = self._loss(logits, batch.labels).mean()
            totals = Totals(loss, (logits.argmax(-1) == batch.labels).mean())
            return loss + model.network.penalty(), (_weights_of(model).stats, totals)

        params = state.weights.params
        gradients, (stats, totals) = jax.grad(objective, has_aux=True)(params)
        gradients, totals = lax.pmean((gradients, totals), parallel.AXIS)
        updates, optimizer = self._optimizer.update(gradients, state.optimizer, params)
        weights = Weights(optax.apply_updates(params, updates), stats)
        return TrainState(weights, optimizer, state.step + 1), totals

    def _evaluate(self, weights: Weights, batches: Batch) -> Evaluation[Array]:
        [features], [labels] = batches
        logits, embedding = nnx.merge(self._evaluating, *weights)(features)
        loss, scores = self._loss(logits, labels), self._loss.scores(logits)
        return Evaluation(loss, scores, logits.argmax(-1), embedding)

    def _refit(self, weights: Weights, embeddings: Array) -> Weights:
        model = nnx.merge(self._evaluating, *weights, copy=True)
        model.network.refit(embeddings)
        return _weights_of(model)
