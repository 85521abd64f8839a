"""The train step: one pure function, and the program that takes many of them on every device."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array, lax

from uatr_jax.errors import UatrError
from uatr_jax.losses import Loss
from uatr_jax.objectives import Objective, TrainingModel
from uatr_jax.ops.precision import full_float32
from uatr_jax.optimizers import Optimizer
from uatr_jax.process.console import say
from uatr_jax.training import bundling, parallel
from uatr_jax.training.state import Constants, TrainState, Weights, loss_scale
from uatr_jax.types import Batch

Metrics = dict[str, Array]
Transform = Callable[[Array, Array, Sequence[Array]], Array]
"""`(keys, inputs, recordings) -> features`, as a `transforms.Pipeline` is."""

MOST_METRICS = 64
# Keeps an objective's draws apart from those of dropout and of the transforms.
_OBJECTIVE_SALT = 3_000_017


def _checked(result: Any) -> Metrics:
    """An objective's loss and metrics, each as its mean."""
    is_pair = isinstance(result, tuple) and len(result) == 2
    if not (is_pair and isinstance(result[1], Mapping) and np.ndim(result[0]) <= 1):
        raise UatrError(
            "An objective must return (loss, metrics): the batch's mean loss, and a dictionary of "
            "numbers, which may be empty."
        )
    loss, metrics = result
    names_fit = all(isinstance(name, str) and name != "loss" for name in metrics)
    if not names_fit or len(metrics) >= MOST_METRICS:
        raise UatrError(
            f"An objective may have {MOST_METRICS - 1} metrics, under any names but 'loss' "
            f"(got {list(metrics)})."
        )
    named = {"loss": loss, **metrics}
    return {name: jnp.asarray(value, jnp.float32).mean() for name, value in named.items()}


class Step:
    """It holds no seed, split or weights, so the repeats of a sweep trace it only once.

    `model` is called as `model(inputs, keys)`, and has a `network` and a `precision`. Only the
    objective reads its outputs and the labels.
    """

    def __init__(
        self,
        model: Any,
        objective: Objective,
        optimizer: Optimizer,
        loss: Loss | None = None,
        transform: Transform | None = None,
        deterministic: bool = False,
    ) -> None:
        self._optimizer, self._loss, self._transform = optimizer, loss, transform
        self.precision: str = model.precision
        self._axis = parallel.shared_axis()
        for module in (model, objective):
            for _, layer in nnx.iter_modules(module):
                if isinstance(layer, nnx.BatchNorm):
                    layer.axis_name = self._axis
        model.train()
        self._model, self._objective = nnx.graphdef(model), nnx.graphdef(objective)
        model.eval()
        self._compiled: dict[str, jax.stages.Compiled] = {}
        on_devices = parallel.over_devices(self._several, agree=True)

        def train_steps(state: TrainState, batches: Batch, *shared: Any) -> Any:
            return on_devices((state, *shared), batches)

        self._train_steps = parallel.jit(train_steps, deterministic, donate_argnums=0)

    def first_state(self, model: nnx.Module, objective: Objective) -> TrainState:
        weights = Weights.of(model).with_objective(Weights.of(objective))
        step: Any = np.int32(0)
        scale = loss_scale() if self.precision == "float16" else None
        return TrainState(weights, self._optimizer.init(weights.params), step, scale)

    def __call__(
        self, state: TrainState, batch: Batch, rate: Array, constants: Constants
    ) -> tuple[TrainState, Metrics]:
        """One step at the learning rate `rate`, on this device's share of a batch."""
        # Keyed by place in the whole batch, so that no draw depends on the devices.
        examples, axis = len(batch.inputs), self._axis
        places = jnp.arange(examples) + (lax.axis_index(axis) * examples if axis else 0)
        key = jax.random.fold_in(jax.random.key(constants.seed), state.step)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, places)
        if self._transform:
            batch = batch._replace(inputs=self._transform(keys, batch.inputs, constants.recordings))
        progress = (state.step + 0.5) / constants.total_steps
        loss = self._loss and dataclasses.replace(self._loss, class_counts=constants.class_counts)

        def minimised(params: nnx.State) -> tuple[Array, tuple[nnx.State, Metrics]]:
            weights = Weights(params, state.weights.stats)
            model = nnx.merge(self._model, *weights.of_model, copy=True)
            objective = nnx.merge(self._objective, *weights.of_objective, copy=True)
            training = TrainingModel(model, keys, places, loss, progress, axis)
            own_key = jax.random.fold_in(keys[0], _OBJECTIVE_SALT)
            metrics = _checked(objective(training, batch, own_key, progress))
            own = self._agreed(weights.of_objective, Weights.of(objective))
            stats = Weights.of(model).with_objective(own).stats
            return metrics["loss"] + model.network.penalty(), (stats, metrics)

        params, scale = state.weights.params, state.loss_scale
        if scale is None:
            gradients, (stats, metrics) = jax.grad(minimised, has_aux=True)(params)
            gradients = lax.pmean(gradients, axis) if axis else gradients
        else:
            differentiate = scale.value_and_grad(minimised, has_aux=True, axis_name=axis)
            scale, finite, (_, (stats, metrics)), gradients = differentiate(params)
        metrics = lax.pmean(metrics, axis) if axis else metrics
        method = self._optimizer.at(rate, metrics["loss"])
        stepped = bundling.update(method, gradients, state.optimizer, params, self._optimizer.joins)
        if scale is not None:  # A step whose gradients overflowed only lowers the scale.
            keep = functools.partial(jnp.where, finite)
            stepped = jax.tree.map(keep, stepped, (params, state.optimizer))
        params, optimizer = stepped
        return TrainState(Weights(params, stats), optimizer, state.step + 1, scale), metrics

    def _agreed(self, before: Weights, after: Weights) -> Weights:
        """Each device has updated an objective's state from its own share, so take their mean."""

        def one(old: Array, new: Array) -> Array:
            differs = new is not old and jnp.issubdtype(jnp.result_type(new), jnp.floating)
            return lax.pmean(new, self._axis) if self._axis and differs else new

        return after._replace(stats=jax.tree.map(one, before.stats, after.stats))

    def _several(
        self, shared: tuple[TrainState, Array, Array, Constants], batches: Batch
    ) -> tuple[TrainState, Metrics]:
        state, rates, count, constants = shared
        names: list[str] = []

        def advance(index: Any, carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
            batch = jax.tree.map(lambda x: x[index], batches)
            state, metrics = self(carry[0], batch, rates[index], constants)
            names[:] = metrics
            return state, carry[1].at[: len(metrics)].add(jnp.stack(list(metrics.values())))

        # Room for any metrics, since learning their number first would take a second trace.
        start = (state, jnp.zeros(MOST_METRICS, jnp.float32))
        # Around the whole step, since hand-written gradients are traced outside the model's call.
        with full_float32():
            is_single = len(rates) == 1
            state, sums = (
                advance(0, start) if is_single else lax.fori_loop(0, count, advance, start)
            )
        return state, {name: sums[place] for place, name in enumerate(names)}

    def run(
        self, state: TrainState, batches: Batch, rates: np.ndarray, constants: Constants
    ) -> tuple[TrainState, Metrics]:
        """Takes a step at each of `rates`, on the first of `[steps, batch, ...]` `batches`.

        `state` is used up. The metrics are sums over the steps.
        """
        padded = np.resize(np.float32(rates), len(batches.inputs))
        return self._train_steps(state, batches, padded, np.int32(len(rates)), constants)

    def trace(self, state: TrainState, batches: Batch, constants: Constants) -> jax.stages.Traced:
        """`run`'s program. The arguments need only have the shapes of `run`'s."""
        rates = np.zeros(batches.inputs.shape[0], np.float32)
        state, constants = parallel.shapes_of((state, constants))
        return self._train_steps.trace(state, batches, rates, np.int32(1), constants)

    def compile(
        self, state: TrainState, batches: Batch, constants: Constants
    ) -> jax.stages.Compiled:
        """`run` then finds it ready."""
        shapes = str([leaf.shape for leaf in jax.tree.leaves((state, batches, constants))])
        if shapes not in self._compiled:
            say("Compiling the train step; later runs reuse it.")
            self._compiled[shapes] = self.trace(state, batches, constants).lower().compile()
        return self._compiled[shapes]
