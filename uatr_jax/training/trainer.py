"""Passes over a dataset: an epoch of training, or an exact evaluation."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from uatr_jax import runtime
from uatr_jax.console import progress
from uatr_jax.data.features import Features, in_rows_of, spread_sample
from uatr_jax.data.sampling import epoch_order
from uatr_jax.ops import tuning
from uatr_jax.training.state import Evaluation, Totals, TrainState, Weights
from uatr_jax.training.steps import Steps
from uatr_jax.types import Batch

REFIT_SAMPLE = 512
MOST_STEPS_PER_CALL = 128
# Beside the step's own: the best weights and two checkpoints; and the calls that are on their way.
STATE_COPIES, QUEUED_CALLS = 3, 4


def steps_per_epoch(examples: int, batch_size: int) -> int:
    return math.ceil(examples / batch_size)


def call_shape(
    features: tuple[int, ...], batch_size: int, examples: int, most_steps: int | None = None
) -> tuple[int, ...]:
    """`[steps, batch, ...]`: the features that one call of the train step takes."""
    step_bytes = 4 * batch_size * math.prod(features)
    tuned = tuning.current()
    loops = tuned.loops_over_maps or len(features) == 1
    fitting = int(tuned.call_bytes / step_bytes) if loops else 1
    steps = most_steps or int(np.clip(fitting, 1, MOST_STEPS_PER_CALL))
    if tuned.fits_calls_to_epoch or most_steps:
        in_epoch = steps_per_epoch(examples, batch_size)
        steps = math.ceil(in_epoch / math.ceil(in_epoch / steps))
    return (steps, batch_size, *features)


def device_bytes(step: jax.stages.Compiled, call: tuple[int, ...]) -> int:
    """What training needs of each device beside the features, by the compiler's own figures."""
    memory: Any = step.memory_analysis()
    own = memory.temp_size_in_bytes + memory.argument_size_in_bytes
    return own + STATE_COPIES * memory.output_size_in_bytes + QUEUED_CALLS * 4 * math.prod(call)


@dataclasses.dataclass
class Trainer:
    steps: Steps
    features: Features
    labels: np.ndarray
    train_rows: np.ndarray
    batch_size: int
    seed: int
    steps_per_call: int | None = None
    weights: np.ndarray | None = None
    """How often each of `train_rows` is drawn, if not once an epoch."""

    def __post_init__(self) -> None:
        examples = len(self.train_rows)
        self.steps_per_epoch = steps_per_epoch(examples, self.batch_size)
        self._call_shape = call_shape(
            self.features.shape, self.batch_size, examples, self.steps_per_call
        )
        self._evaluation_size = self.batch_size * tuning.current().evaluation_batches

    def order(self, epoch: int) -> np.ndarray:
        """`[steps, batch]` rows. The last batch is filled up from the first, so none is dropped."""
        shuffled = epoch_order(self.train_rows, self.weights, self.seed, epoch)
        return in_rows_of(shuffled, self.batch_size)

    def _batches(self, calls: list[np.ndarray]) -> Iterator[Batch]:
        for rows, features in zip(calls, self.features.batches(calls), strict=True):
            yield Batch(features, self.labels[rows])

    def compile(self) -> None:
        """Compiles the train step now, so that no epoch's rate includes it."""
        compiled = self.steps.programs.compile(self._call_shape)
        if tuning.current().scratch_on_heap and (memory := compiled.memory_analysis()):
            runtime.reuse_freed_memory(memory.temp_size_in_bytes)

    def train(
        self, state: TrainState, epoch: int, first_step: int = 0
    ) -> Iterator[tuple[TrainState, int, Totals]]:
        """Queues the rest of an epoch, yielding the state, steps and totals of each call.

        A yielded state is donated to the next call, so copy it to keep it.
        """
        order, steps = self.order(epoch)[first_step:], self._call_shape[0]
        calls = np.split(order, range(steps, len(order), steps))
        padded = [np.resize(rows, (steps, self.batch_size)) for rows in calls]
        for rows, batches in zip(calls, self._batches(padded), strict=True):
            state, totals = self.steps.train(state, batches, len(rows))
            yield state, len(rows), totals

    def evaluate(
        self, weights: Weights, rows: np.ndarray, final: bool = False
    ) -> Evaluation[np.ndarray]:
        """One result for each of `rows`, as NumPy arrays; what fills the last batch is cut off."""
        calls = list(in_rows_of(rows, self._evaluation_size)[:, None])
        results = []
        for batches in progress(
            "Scoring", self._batches(calls), total=len(calls), disable=not final
        ):
            results.append(self.steps.evaluate(weights, batches, final))
            jax.block_until_ready(
                results[-2:-1]
            )  # Or batches from the host would pile up in the queue.
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(rows)], *results)

    def refit(self, state: TrainState) -> TrainState:
        sample = spread_sample(self.train_rows, REFIT_SAMPLE)
        embeddings = self.evaluate(state.weights, sample).embedding
        return state._replace(weights=self.steps.refit(state.weights, embeddings))
