"""An epoch's batches, cut into the calls of the train step."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from uatr_jax.data.features import Features, in_rows_of
from uatr_jax.data.sampling import epoch_order
from uatr_jax.ops import tuning
from uatr_jax.training import parallel
from uatr_jax.types import Batch

MOST_STEPS_PER_CALL = 128
# A longer one, such as a waveform, is as much work as a map.
LONGEST_VECTOR = 1024
# Beside the step's own: the best weights and two checkpoints; and the calls that are on their way.
STATE_COPIES, QUEUED_CALLS = 3, 4


@dataclasses.dataclass(frozen=True)
class Batches:
    """Which examples each step gets. With the seed, that is fixed for every epoch."""

    rows: np.ndarray
    """The examples of the training part."""
    labels: Any
    groups: np.ndarray
    """This, and each array of `labels`, has a row for every example of the dataset."""
    input_shape: tuple[int, ...]
    batch_size: int
    seed: int = 0
    most_steps_per_call: int | None = None
    weights: np.ndarray | None = None
    """How often each of `rows` is drawn, if not once an epoch."""

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.rows) / self.batch_size)

    @property
    def call_shape(self) -> tuple[int, ...]:
        """`[steps, batch, ...]`: the inputs that one call of the train step takes."""
        tuned, values = tuning.current(), math.prod(self.input_shape)
        is_vector = len(self.input_shape) == 1 and values <= LONGEST_VECTOR
        fitting = int(tuned.call_bytes / (4 * self.batch_size * values))
        if not (tuned.loops_over_maps or is_vector):
            fitting = 1
        steps = self.most_steps_per_call or int(np.clip(fitting, 1, MOST_STEPS_PER_CALL))
        if tuned.fits_calls_to_epoch or self.most_steps_per_call:
            steps = math.ceil(self.steps_per_epoch / math.ceil(self.steps_per_epoch / steps))
        return (steps, self.batch_size, *self.input_shape)

    def _of(self, inputs: Any, rows: np.ndarray) -> Batch:
        labels = jax.tree.map(lambda array: array[rows], self.labels)
        indices: Any = rows.astype(np.int32)
        return Batch(inputs, labels, self.groups[rows], indices)  # type: ignore[arg-type]

    def outline(self) -> Batch:
        """One call's shapes, by which the step is compiled before any inputs exist."""
        inputs = jax.ShapeDtypeStruct(self.call_shape, np.float32, sharding=parallel.by_example())
        return self._of(inputs, np.zeros(self.call_shape[:2], int))

    def calls(self, inputs: Features, epoch: int, first: int = 0) -> Iterator[tuple[Batch, int]]:
        """Each call's batches from step `first` of the epoch on, and how many of them count.

        The last batch is filled up from the first, so that no example is dropped.
        """
        shuffled = epoch_order(self.rows, self.weights, self.seed, epoch)
        order, steps = in_rows_of(shuffled, self.batch_size)[first:], self.call_shape[0]
        calls = np.split(order, range(steps, len(order), steps))
        padded = [np.resize(rows, (steps, self.batch_size)) for rows in calls]
        for counted, rows, found in zip(calls, padded, inputs.batches(padded), strict=True):
            yield self._of(found, rows), len(counted)

    def device_bytes(self, step: jax.stages.Compiled) -> int:
        """What training needs of each device beside the features, by the compiler's figures."""
        memory: Any = step.memory_analysis()
        own = memory.temp_size_in_bytes + memory.argument_size_in_bytes
        queued = QUEUED_CALLS * 4 * math.prod(self.call_shape)
        return own + STATE_COPIES * memory.output_size_in_bytes + queued
