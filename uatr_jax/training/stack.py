"""Runs that take their steps together, as one program. A lone run is a stack of one."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from uatr_jax.data.features import Features
from uatr_jax.optimizers.schedules import Rates
from uatr_jax.training import parallel
from uatr_jax.training.batches import Batches
from uatr_jax.training.state import Constants, TrainState
from uatr_jax.training.step import Metrics, Step
from uatr_jax.types import Batch

Tree = TypeVar("Tree")

# Beside the step's own: the best weights and two checkpoints; and the calls that are on their way.
STATE_COPIES, QUEUED_CALLS = 3, 4


@dataclasses.dataclass(frozen=True)
class Job:
    """What one run trains with. The jobs of a stack have constants and batches of one shape."""

    constants: Constants
    batches: Batches
    rates: Rates


class Place(NamedTuple):
    """Where a run goes on."""

    epoch: int
    step: int = 0


class Stack:
    """Each run has its own order of batches, rates and place, and may have a shorter epoch."""

    def __init__(self, step: Step, jobs: Sequence[Job]) -> None:
        self.step, self.jobs = step, jobs
        self._longest = max((job.batches for job in jobs), key=lambda own: own.steps_per_epoch)
        self._steps_per_call = self._longest.steps_per_call(len(jobs))
        # A lone run's arrays have no axis for the run, so its program is the plain one.
        self._runs_shape = (len(jobs),) if len(jobs) > 1 else ()
        self._constants = self._joined([job.constants for job in jobs])
        self._placed_constants: Constants | None = None

    def _joined(self, trees: Sequence[Tree]) -> Tree:
        """On the host, since XLA would compile a kernel for each array."""
        if not self._runs_shape:
            return trees[0]
        return jax.tree.map(lambda *own: np.stack(own), *jax.device_get(trees))

    def join(self, states: Sequence[TrainState]) -> TrainState:
        """What `calls` takes, and uses up. `states` stay as they are."""
        return parallel.replicate(self._joined(states))

    def split(self, state: TrainState) -> list[TrainState]:
        if not self._runs_shape:
            return [state]
        leaves, tree = jax.tree.flatten(jax.device_get(state))
        runs = range(len(self.jobs))
        return [jax.tree.unflatten(tree, [np.array(leaf[run]) for leaf in leaves]) for run in runs]

    def _batches(self, inputs: Any, rows: np.ndarray) -> Batch:
        """Of `[steps, runs, batch]` rows, with the first two axes as one."""
        each = [job.batches.without_inputs(rows[:, run]) for run, job in enumerate(self.jobs)]
        joined = jax.tree.map(lambda *own: np.concatenate(np.stack(own, axis=1)), *each)
        return joined._replace(inputs=inputs)

    @property
    def call_shape(self) -> tuple[int, ...]:
        """`[steps * runs, batch, ...]`: the inputs that one call of the train step takes."""
        batches = self._steps_per_call * len(self.jobs)
        return (batches, self._longest.batch_size, *self._longest.input_shape)

    def outline(self, state: TrainState) -> tuple[TrainState, Batch, Constants]:
        """The shapes by which the step is compiled before any inputs exist. `state` is a run's."""
        states = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(self._runs_shape + leaf.shape, leaf.dtype), state
        )
        inputs = jax.ShapeDtypeStruct(self.call_shape, np.float32, sharding=parallel.by_example())
        rows = np.zeros((self._steps_per_call, len(self.jobs), self._longest.batch_size), int)
        return states, self._batches(inputs, rows), self._constants

    def compile(self, state: TrainState) -> jax.stages.Compiled:
        return self.step.compile(*self.outline(state))

    @property
    def queued_bytes(self) -> int:
        return QUEUED_CALLS * 4 * math.prod(self.call_shape)

    def device_bytes(self, compiled: jax.stages.Compiled) -> int:
        """What training needs of each device beside the features, by the compiler's figures."""
        memory: Any = compiled.memory_analysis()
        own = memory.temp_size_in_bytes + memory.argument_size_in_bytes
        return own + STATE_COPIES * memory.output_size_in_bytes + self.queued_bytes

    def _rest_of_epoch(
        self, places: Sequence[Place | None]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each call's `[steps, runs, batch]` rows, `[steps, runs]` rates and `[runs]` counts."""
        per_call, batch_size = self._steps_per_call, self._longest.batch_size
        orders, rates = [], []
        for job, place in zip(self.jobs, places, strict=True):
            steps = job.batches.steps_per_epoch
            epoch, first = place or Place(0, steps)
            orders.append(job.batches.of_epoch(epoch)[first:])
            rates.append(job.rates(epoch * steps + np.arange(steps))[first:])
        left = np.array([len(order) for order in orders])
        taken = np.arange(0, left.max(), per_call)
        calls_shape = (len(taken), per_call)
        return (
            np.stack([np.resize(order, (*calls_shape, batch_size)) for order in orders], axis=2),
            np.stack([np.resize(own, calls_shape) for own in rates], axis=2),
            np.clip(left - taken[:, None], 0, per_call),
        )

    def calls(
        self, state: TrainState, inputs: Features, places: Sequence[Place | None]
    ) -> Iterator[tuple[TrainState, np.ndarray, Metrics]]:
        """Queues the rest of each run's epoch. A run without a place stands still.

        Yields each call's state, and each run's steps and summed metrics in it. A yielded state is
        donated to the next call, so copy it to keep it.
        """
        if self._placed_constants is None:
            self._placed_constants = parallel.replicate(self._constants)
        calls = self._rest_of_epoch(places)
        gathered = inputs.batches([np.concatenate(rows) for rows in calls[0]])
        for found, rows, rates, counts in zip(gathered, *calls, strict=True):
            state, sums = self.step.run(
                state,
                self._batches(found, rows),
                rates.reshape(-1, *self._runs_shape),
                counts.reshape(self._runs_shape),
                self._placed_constants,
            )
            yield state, counts, sums
