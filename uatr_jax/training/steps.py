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
from flax.training.dynamic_scale import DynamicScale
from jax import Array, lax

from uatr_jax.config import AugmentSettings
from uatr_jax.console import say
from uatr_jax.data.augment import augment, mix, over_views
from uatr_jax.losses import Loss
from uatr_jax.models.classifier import Classifier
from uatr_jax.models.layers import BatchNorm
from uatr_jax.ops import compiler
from uatr_jax.ops.precision import full_float32
from uatr_jax.training import bundling, parallel
from uatr_jax.training.state import Constants, Evaluation, Totals, TrainState, Weights
from uatr_jax.types import Batch

# Lower than the usual 65,536, so that a short run does not spend its first steps on halving it.
FIRST_LOSS_SCALE = 4096.0
STEPS_TO_DOUBLE_LOSS_SCALE = 500


def _weights_of(model: Classifier) -> Weights:
    return Weights(*nnx.state(model, nnx.Param, ...))


def loss_scale(scale: float = FIRST_LOSS_SCALE, finite_steps: int = 0) -> DynamicScale:
    arrays: Any = {"scale": np.float32(scale), "fin_steps": np.int32(finite_steps)}
    return DynamicScale(growth_interval=STEPS_TO_DOUBLE_LOSS_SCALE, **arrays)


def _constants(seed: int, total_steps: int, class_counts: Any) -> Constants:
    return Constants._make(
        np.asarray(value, np.int32) for value in (seed, total_steps, class_counts)
    )


def _abstract(tree: Any) -> Any:
    """The shapes of arrays that every device holds."""
    return jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=parallel.everywhere()), tree
    )


def _in_full_float32(function: Callable[..., Any]) -> Callable[..., Any]:
    """Around a whole step, since hand-written gradients are traced outside the network's call."""

    @functools.wraps(function)
    def wrapped(*arguments: Any) -> Any:
        with full_float32():
            return function(*arguments)

    return wrapped


class Programs:
    """Depends on no seed, split or weights, so the repeats of a sweep trace it only once."""

    def __init__(
        self,
        model: Classifier,
        loss: Loss,
        optimizer: Callable[[Array], optax.GradientTransformation],
        augmentation: AugmentSettings | None = None,
        deterministic: bool = False,
    ) -> None:
        """`optimizer` makes one for a number of steps."""
        self._loss, self._optimizer = loss, optimizer
        self._scales_loss = model.precision == "float16"
        self._state = _abstract(self.first_state(_weights_of(model)))
        self._compiled: dict[tuple[int, ...], jax.stages.Compiled] = {}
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
            compiler_options=compiler.options(deterministic=deterministic),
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

    def first_state(self, weights: Weights) -> TrainState:
        # Adam and Lion start from zeros, which JAX would compile a program for, shape by shape.
        shapes = jax.eval_shape(
            lambda params: self._optimizer(jnp.int32(1)).init(params), weights.params
        )
        optimizer = jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes)
        step: Any = np.int32(0)
        return TrainState(weights, optimizer, step, loss_scale() if self._scales_loss else None)

    def trace(self, call_shape: tuple[int, ...]) -> jax.stages.Traced:
        """The train step for `[steps, batch, ...]` features, which need not exist yet."""
        features: Any = jax.ShapeDtypeStruct(call_shape, np.float32, sharding=parallel.by_example())
        labels: Any = np.zeros(call_shape[:2], np.int32)
        constants = _abstract(_constants(0, 1, self._loss.class_counts))
        return self.train.trace(self._state, Batch(features, labels), np.int32(1), constants)

    def compile(self, call_shape: tuple[int, ...]) -> jax.stages.Compiled:
        """`train` then finds it ready."""
        if call_shape not in self._compiled:
            say("Compiling the train step; later runs reuse it.")
            self._compiled[call_shape] = self.trace(call_shape).lower().compile()
        return self._compiled[call_shape]

    def _bound_loss(self, constants: Constants) -> Loss:
        return dataclasses.replace(self._loss, class_counts=constants.class_counts)

    @_in_full_float32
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

        params, axis, scale = state.weights.params, parallel.shared_axis(), state.loss_scale
        if scale is None:
            gradients, (stats, totals) = jax.grad(objective, has_aux=True)(params)
            if axis:
                gradients = lax.pmean(gradients, axis)
        else:
            differentiate = scale.value_and_grad(objective, has_aux=True, axis_name=axis)
            scale, finite, (_, (stats, totals)), gradients = differentiate(params)
        if axis:
            totals = lax.pmean(totals, axis)
        method = self._optimizer(constants.total_steps)
        stepped = bundling.update(method, gradients, state.optimizer, params)
        if scale is not None:  # A step whose gradients overflowed only lowers the scale.
            keep = functools.partial(jnp.where, finite)
            stepped = jax.tree.map(keep, stepped, (params, state.optimizer))
        params, optimizer = stepped
        return TrainState(Weights(params, stats), optimizer, state.step + 1, scale), totals

    @_in_full_float32
    def _evaluate_one(
        self, averaged: bool, shared: tuple[Weights, Constants], batches: Batch
    ) -> Evaluation[Array]:
        (weights, constants), ([features], [labels]) = shared, batches
        model = nnx.merge(self._evaluating, *weights)
        logits, embedding = (
            over_views(self.augmentation, model, features) if averaged else model(features)
        )
        return Evaluation(self._bound_loss(constants)(logits, labels), logits, embedding)

    @_in_full_float32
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
        self.programs, self._initial, self.refit = programs, _weights_of(model), programs.refit
        self._constants = parallel.replicate(_constants(seed, total_steps, class_counts))

    def initial_state(self) -> TrainState:
        return parallel.replicate(self.programs.first_state(self._initial))

    def train(self, state: TrainState, batches: Batch, count: int) -> tuple[TrainState, Totals]:
        """Takes a step on each of the first `count` batches. `state` is used up."""
        return self.programs.train(state, batches, np.int32(count), self._constants)

    def evaluate(self, weights: Weights, batches: Batch, final: bool = False) -> Evaluation[Array]:
        """Of one batch. Views are averaged only when `final`, to keep the epochs short."""
        averaged = final and self.programs.augmentation.average_views
        return self.programs.evaluate[averaged]((weights, self._constants), batches)
