"""The train step: one pure function, and the program that takes many of them on every device.

The program serves one run, or a stack of runs whose arrays all have a first axis for the run.
"""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array, lax

from uatr_jax.errors import UatrError
from uatr_jax.losses import Loss
from uatr_jax.objectives import Objective, TrainingModel
from uatr_jax.ops import kept_programs
from uatr_jax.ops.precision import full_float32
from uatr_jax.optimizers import Optimizer
from uatr_jax.process.console import say
from uatr_jax.training import bundling, parallel
from uatr_jax.training.state import Constants, TrainState, Weights
from uatr_jax.types import Batch, Outputs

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


@dataclasses.dataclass(frozen=True)
class _OneOf(Loss):
    """In a stack each loss is computed, with its constants as they are, and a run keeps its own."""

    losses: Sequence[Loss]
    chosen: Array

    def in_training(self, outputs: Outputs, labels: Array, done: Array | float) -> Array:
        branches = [loss.in_training for loss in self.losses]
        return lax.switch(self.chosen, branches, outputs, labels, done)


class Step:
    """It holds no seed, split or weights, so the repeats of a sweep trace it only once.

    `model` is called as `model(inputs, keys)`, and has a `network` and a `precision`. Only the
    objective reads its outputs and the labels. A `recipe` describes the other arguments, so
    that the compiled step can be kept for a later process.
    """

    def __init__(
        self,
        model: Any,
        objective: Objective,
        optimizer: Optimizer,
        losses: Sequence[Loss] = (),
        transform: Transform | None = None,
        deterministic: bool = False,
        recipe: Any = None,
    ) -> None:
        self._recipe = recipe
        self._optimizer, self._losses, self._transform = optimizer, losses, transform
        self.precision: str = model.precision
        self._axis = parallel.shared_axis()
        for module in (model, objective):
            for _, layer in nnx.iter_modules(module):
                if isinstance(layer, nnx.BatchNorm):
                    layer.axis_name = self._axis
        model.train()
        self._model, self._objective = nnx.graphdef(model), nnx.graphdef(objective)
        model.eval()
        self._compiled: dict[Hashable, jax.stages.Compiled] = {}
        on_devices = parallel.over_devices(self._several, agree=True)

        def train_steps(state: TrainState, batches: Batch, *shared: Any) -> Any:
            return on_devices((state, *shared), batches)

        self._train_steps = parallel.jit(train_steps, deterministic, donate_argnums=0)

    def _loss(self, constants: Constants) -> Loss | None:
        counts = constants.class_counts
        losses = [dataclasses.replace(loss, class_counts=counts) for loss in self._losses]
        return _OneOf(counts, losses, constants.loss) if losses[1:] else next(iter(losses), None)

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
        loss = self._loss(constants)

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
        method = self._optimizer.at(rate, metrics["loss"], constants.weight_decay)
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

    def _if_counted(
        self, counted: Array, state: TrainState, *arguments: Any
    ) -> tuple[TrainState, Metrics]:
        """A run of a stack stands still while those with longer epochs go on."""
        stepped, metrics = self(state, *arguments)
        idle = state, dict.fromkeys(metrics, 0)
        return jax.tree.map(functools.partial(jnp.where, counted), (stepped, metrics), idle)

    def _several(
        self, shared: tuple[TrainState, Array, Array, Constants], batches: Batch
    ) -> tuple[TrainState, Metrics]:
        state, rates, counts, constants = shared
        batches = jax.tree.map(lambda x: x.reshape(*rates.shape, *x.shape[1:]), batches)
        names: list[str] = []

        def advance(index: Any, carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
            arguments = carry[0], jax.tree.map(lambda x: x[index], batches), rates[index], constants
            if counts.ndim:
                state, metrics = jax.vmap(self._if_counted)(index < counts, *arguments)
            else:
                state, metrics = self(*arguments)
            names[:] = metrics
            return state, carry[1].at[: len(metrics)].add(jnp.stack(list(metrics.values())))

        # Room for any metrics, since learning their number first would take a second trace.
        start = (state, jnp.zeros((MOST_METRICS, *counts.shape), jnp.float32))
        # Around the whole step, since hand-written gradients are traced outside the model's call.
        with full_float32():
            is_single = len(rates) == 1
            state, sums = (
                advance(0, start) if is_single else lax.fori_loop(0, counts.max(), advance, start)
            )
        return state, {name: sums[place] for place, name in enumerate(names)}

    def run(
        self,
        state: TrainState,
        batches: Batch,
        rates: np.ndarray,
        counts: np.ndarray,
        constants: Constants,
    ) -> tuple[TrainState, Metrics]:
        """Takes the first `counts` of `[steps, batch, ...]` `batches`, at `[steps]` `rates`.

        For a stack they are `[runs]`, `[steps * runs, batch, ...]` and `[steps, runs]`. `state` is
        used up. The metrics are sums over the steps.
        """
        program = self._compiled.get(_shapes(state, batches, constants), self._train_steps)
        return program(state, batches, np.float32(rates), np.int32(counts), constants)

    def trace(self, state: TrainState, batches: Batch, constants: Constants) -> jax.stages.Traced:
        """`run`'s program. The arguments need only have the shapes of `run`'s."""
        return self._train_steps.trace(*_outline(state, batches, constants))

    def compile(
        self, state: TrainState, batches: Batch, constants: Constants
    ) -> jax.stages.Compiled:
        """`run` then finds it ready."""
        if (shapes := _shapes(state, batches, constants)) not in self._compiled:
            say("Compiling the train step; later runs reuse it.")
            arguments = _outline(state, batches, constants)
            self._compiled[shapes] = kept_programs.compiled(
                self._train_steps, arguments, self._recipe
            )
        return self._compiled[shapes]


def _shapes(*arguments: Any) -> Hashable:
    leaves, structure = jax.tree.flatten(arguments)
    return structure, tuple(leaf.shape for leaf in leaves)


def _outline(state: TrainState, batches: Batch, constants: Constants) -> tuple[Any, ...]:
    counts = np.zeros(state.step.shape, np.int32)
    rates = np.zeros(batches.inputs.shape[0], np.float32).reshape(-1, *counts.shape)
    state, constants = parallel.shapes_of((state, constants))
    return state, batches, rates, counts, constants
