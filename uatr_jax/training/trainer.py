"""Passes over a dataset: an epoch of training, or an exact evaluation."""

import dataclasses
import math
from collections.abc import Iterator

import jax
import numpy as np

from uatr_jax import runtime
from uatr_jax.data.features import Features, in_rows_of, spread_sample
from uatr_jax.data.sampling import epoch_order
from uatr_jax.training.state import Evaluation, Totals, TrainState, Weights
from uatr_jax.training.steps import Steps
from uatr_jax.types import Batch

REFIT_SAMPLE = 512
# One call takes many steps, as long as their features stay this small. On CPU that means vectors
# alone: a step on maps is long enough to hide its call, and Ctrl-C has to wait for it.
MOST_STEPS_PER_CALL = 128
MOST_CALL_BYTES = {"cpu": 2e6, "accelerator": 128e6}
# Evaluation keeps no activations, so an accelerator that can train a batch can evaluate two.
EVALUATION_BATCHES = 2


def steps_per_epoch(examples: int, batch_size: int) -> int:
    return math.ceil(examples / batch_size)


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
        on_cpu = jax.default_backend() == "cpu"
        self.steps_per_epoch = steps_per_epoch(len(self.train_rows), self.batch_size)
        step_bytes = 4 * self.batch_size * math.prod(self.features.shape)
        fitting = int(MOST_CALL_BYTES["cpu" if on_cpu else "accelerator"] / step_bytes)
        fitting = 1 if on_cpu and len(self.features.shape) > 1 else fitting
        most = self.steps_per_call or np.clip(fitting, 1, MOST_STEPS_PER_CALL)
        self._call_steps = math.ceil(self.steps_per_epoch / math.ceil(self.steps_per_epoch / most))
        self._evaluation_size = self.batch_size * (1 if on_cpu else EVALUATION_BATCHES)

    def order(self, epoch: int) -> np.ndarray:
        """`[steps, batch]` rows. The last batch is filled up from the first, so none is dropped."""
        shuffled = epoch_order(self.train_rows, self.weights, self.seed, epoch)
        return in_rows_of(shuffled, self.batch_size)

    def _batches(self, calls: list[np.ndarray]) -> Iterator[Batch]:
        for rows, features in zip(calls, self.features.prefetch(calls), strict=True):
            yield Batch(features, self.labels[rows])

    def compile(self, state: TrainState) -> None:
        """Compiles the train step now, so that no epoch's rate includes it."""
        [batches] = self._batches([self.order(0)[: self._call_steps]])
        compiled = self.steps.lower(state, batches).compile()
        if jax.default_backend() == "cpu" and (memory := compiled.memory_analysis()):
            runtime.reuse_freed_memory(memory.temp_size_in_bytes)

    def train(
        self, state: TrainState, epoch: int, first_step: int = 0
    ) -> Iterator[tuple[TrainState, int, Totals]]:
        """Queues the rest of an epoch, yielding the state, steps and totals of each call.

        A yielded state is donated to the next call, so copy it to keep it.
        """
        order = self.order(epoch)[first_step:]
        calls = np.split(order, range(self._call_steps, len(order), self._call_steps))
        padded = [np.resize(rows, (self._call_steps, self.batch_size)) for rows in calls]
        for rows, batches in zip(calls, self._batches(padded), strict=True):
            state, totals = self.steps.train(state, batches, len(rows))
            yield state, len(rows), totals

    def evaluate(
        self, weights: Weights, rows: np.ndarray, final: bool = False
    ) -> Evaluation[np.ndarray]:
        """One result for each of `rows`, as NumPy arrays; what fills the last batch is cut off."""
        calls = list(in_rows_of(rows, self._evaluation_size)[:, None])
        results = []
        for batches in self._batches(calls):
            results.append(self.steps.evaluate(weights, batches, final))
            jax.block_until_ready(results[-2:-1])  # Or streamed batches would pile up in the queue.
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(rows)], *results)

    def refit(self, state: TrainState) -> TrainState:
        sample = spread_sample(self.train_rows, REFIT_SAMPLE)
        embeddings = self.evaluate(state.weights, sample).embedding
        return state._replace(weights=self.steps.refit(state.weights, embeddings))
