"""One run's batches in each epoch, and how many of them a call of the train step takes."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from uatr_jax.data.features import in_rows_of
from uatr_jax.data.sampling import epoch_order
from uatr_jax.ops import tuning
from uatr_jax.types import Batch

MOST_STEPS_PER_CALL = 128
# A longer one, such as a waveform, is as much work as a map.
LONGEST_VECTOR = 1024


@dataclasses.dataclass(frozen=True)
class Batches:
    """Which examples each step gets. With the seed, that is fixed for every epoch."""

    rows: np.ndarray
    """The examples of the training set."""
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

    def steps_per_call(self, runs: int = 1) -> int:
        """When so many `runs` share the call."""
        tuned, values = tuning.current(), math.prod(self.input_shape)
        is_vector = len(self.input_shape) == 1 and values <= LONGEST_VECTOR
        fitting = int(tuned.call_bytes / (4 * runs * self.batch_size * values))
        if not (tuned.loops_over_maps or is_vector):
            fitting = 1
        steps = self.most_steps_per_call or int(np.clip(fitting, 1, MOST_STEPS_PER_CALL))
        if tuned.fits_calls_to_epoch or self.most_steps_per_call:
            steps = math.ceil(self.steps_per_epoch / math.ceil(self.steps_per_epoch / steps))
        return steps

    def of_epoch(self, epoch: int) -> np.ndarray:
        """`[steps, batch]` rows. The last batch is filled up from the first, to drop no example."""
        return in_rows_of(epoch_order(self.rows, self.weights, self.seed, epoch), self.batch_size)

    def without_inputs(self, rows: np.ndarray) -> Batch:
        labels = jax.tree.map(lambda array: array[rows], self.labels)
        indices: Any = rows.astype(np.int32)
        return Batch(None, labels, self.groups[rows], indices)  # type: ignore[arg-type]
