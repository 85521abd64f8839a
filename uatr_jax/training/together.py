"""From runs that are set up to runs that are trained: alone, or together as one program."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from flax import nnx

from uatr_jax import optimizers
from uatr_jax.components.recipe import own_fingerprints
from uatr_jax.config import NetworkSettings
from uatr_jax.data import placement
from uatr_jax.data.dataset import Dataset
from uatr_jax.data.features import Features
from uatr_jax.losses import Loss
from uatr_jax.objectives import Objective
from uatr_jax.runs import RunDir
from uatr_jax.task import Callback, Scores
from uatr_jax.training import loop
from uatr_jax.training.inputs import Inputs
from uatr_jax.training.learner import Learner, Validation
from uatr_jax.training.reuse import Reuse
from uatr_jax.training.stack import Job, Stack
from uatr_jax.training.state import TrainState, Weights
from uatr_jax.training.step import Step, Transform

# A stack's size is chosen before it is compiled, from what one run needs alone and this margin.
STACKED_MEMORY_RATIO = 1.25


class NetworkFitting(abc.ABC):
    """A `task.Fitting` that trains by gradient descent. Its `prepare` sets these attributes."""

    settings: NetworkSettings
    reuse: Reuse
    precision: str
    dataset: Dataset
    run: RunDir
    model: Any
    """It holds the initial weights."""
    stepped: Any
    """What the step calls: the model, or one with the same weights that does less of its work."""
    transform: Transform | None = None
    objective: Objective
    loss: Loss | None = None
    """What its objective is given as `model.loss`."""
    num_params: int
    job: Job
    inputs: Inputs
    stacks: bool = True
    """False if its step is fed inputs that are this run's alone."""

    @abc.abstractmethod
    def adapt_to_inputs(
        self, fed: Features, features: Features, step_bytes: int
    ) -> tuple[Features, Validation]:
        """Fits what depends on the features. Gives what the step is fed, and how it is judged."""

    @abc.abstractmethod
    def test(self, weights: Weights) -> Scores:
        """Fills the run's folder, given its chosen weights."""

    @property
    def named_loss(self) -> str:
        return repr(self.settings.model_dump(include={"loss"}))

    def model_key(self) -> Any:
        """Runs that agree in this can share what was traced of their model."""
        recipe = self.settings.model_dump(include={"frontend", "augment", "model"})
        modes = (self.settings.train.frozen, self.settings.train.deterministic, self.precision)
        outputs = len(self.dataset.classes), self.dataset.multi_label
        return recipe, modes, self.dataset.input_shape, outputs

    def step_key(self) -> Any:
        shared = self.settings.shared_by_a_stack()
        graphs = type(self.stepped), nnx.graphdef(self.objective)
        return self.model_key(), shared["optimizer"], shared.get("objective"), graphs

    def step_recipe(self) -> str | None:
        """What decides its step alone, besides the code. None if it has the user's own code."""
        settings = self.settings
        if own_fingerprints(settings.model_dump(mode="json")):
            return None
        shared = settings.shared_by_a_stack() | {"data": None}
        own = self.named_loss, settings.optimizer.weight_decay
        return repr((shared, own, self.model_key(), type(self.stepped)))

    def _stack_key(self) -> Any:
        """A split decides some shapes, such as those of a head that tells its vessels apart."""
        arrays = jax.tree.leaves((Weights.of(self.objective), self.job.constants))
        shapes = [array.shape for array in arrays]
        return self.settings.shared_by_a_stack(), self.step_key(), shapes

    def stacks_with(self, other: "NetworkFitting") -> bool:
        are_alike = self.dataset is other.dataset and self._stack_key() == other._stack_key()
        return self.stacks and other.stacks and are_alike

    def first_state(self) -> TrainState:
        optimizer = optimizers.build(self.settings.optimizer)
        return TrainState.first(self.model, self.objective, optimizer)

    def room_for_runs(self) -> int:
        """How many like it fit an accelerator, beside the features that fit beside one."""
        if not (self.stacks and (limit := placement.device_limit())):
            return 1
        alone = stack_of([self])
        needed = alone.device_bytes(alone.compile(self.first_state()))
        # The runs of a stack share the room for queued calls, down to one step each.
        room = placement.room_beside(alone.queued_bytes, limit) - self.inputs.device_bytes(needed)
        own = needed - alone.queued_bytes + alone.queued_bytes / alone.call_shape[0]
        return max(int(room / (STACKED_MEMORY_RATIO * own)), 1)

    def scores(self, learner: Learner) -> Scores:
        """Tests the run that `fit_together` has trained, or raises what stopped it."""
        if learner.failure:
            raise learner.failure
        result = {"num_params": self.num_params, "best_epoch": learner.done.best_epoch}
        if learner.done.stopped:
            result["epochs_trained"] = learner.done.epochs
        return result | self.test(learner.best)

    def fit_and_test(self, callbacks: Sequence[Callback] = ()) -> Scores:
        [learner] = fit_together([self], callbacks)
        return self.scores(learner)


def stack_of(runs: Sequence[NetworkFitting]) -> Stack:
    """Losses and weight decays become arguments of the step only where the runs differ in them."""
    first = runs[0]
    named_losses = [run.named_loss for run in runs]
    losses = dict(zip(named_losses, (run.loss for run in runs), strict=True))
    decays = {run.settings.optimizer.weight_decay for run in runs}
    decays_differ = len(decays) > 1

    def make_step() -> Step:
        return Step(
            first.stepped,
            first.objective,
            optimizers.build(first.settings.optimizer),
            [loss for loss in losses.values() if loss],
            first.transform,
            first.settings.train.deterministic,
            first.step_recipe() if len(runs) == 1 else None,
        )

    def job_of(run: NetworkFitting, loss: str) -> Job:
        constants = run.job.constants._replace(
            loss=np.int32(list(losses).index(loss)) if len(losses) > 1 else None,
            weight_decay=np.float32(run.settings.optimizer.weight_decay) if decays_differ else None,
        )
        return dataclasses.replace(run.job, constants=constants)

    key = (first.step_key(), list(losses), None if decays_differ else decays)
    return Stack(first.reuse("step", key, make_step), list(map(job_of, runs, named_losses)))


def fit_together(
    runs: Sequence[NetworkFitting], callbacks: Sequence[Callback] = ()
) -> list[Learner]:
    """Trains runs that stack with each other. One that fails has a `failure`; the rest go on."""
    stack, first, step_bytes = stack_of(runs), runs[0], 0
    if placement.device_limit():  # The step is compiled first, to learn what room it leaves.
        step_bytes = stack.device_bytes(stack.compile(first.first_state()))
    kept = first.inputs.keep(step_bytes, first.reuse)
    learners = []
    for run, job in zip(runs, stack.jobs, strict=True):
        fed, validation = run.adapt_to_inputs(*kept, step_bytes)
        learner = Learner(
            job,
            run.first_state(),
            validation,
            run.settings.train,
            run.run,
            run.precision,
            callbacks,
            label=f"{run.run.path.parent.name}/{run.run.path.name}: " if runs[1:] else "",
        )
        learners.append(learner)
    loop.fit(stack, fed, learners)
    return learners
