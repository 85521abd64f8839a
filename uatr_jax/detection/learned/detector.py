"""A trained network as a `Detector`: scenes go in batches, and come back as candidates."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from uatr_jax.detection.boxes import Found
from uatr_jax.detection.search import Scene
from uatr_jax.inference.scorer import BATCHES_AT_ONCE, Program, Restorable
from uatr_jax.ops import tuning
from uatr_jax.process.threads import map_ahead
from uatr_jax.runs import RunDir


def candidates(boxes: np.ndarray, scores: np.ndarray, class_scores: np.ndarray) -> Found:
    """Those of one scene's `Detections`, best first."""
    found = Found(boxes.astype(float), scores.astype(float), class_scores.argmax(1))
    return found.take((scores > 0) & (boxes[:, 2:] > boxes[:, :2]).all(1)).best_first()


def _restored(run: RunDir, precision: str | None) -> Restorable:
    from uatr_jax.detection.learned.restoring import Restored  # A cached program needs no Flax.

    return Restored.of_run(run, precision)


@dataclasses.dataclass(frozen=True)
class LearnedDetector:
    detect: Callable[[Sequence[Scene]], Sequence[Any]]
    """Gives the `Detections` of at most a batch of scenes."""

    @classmethod
    def of_run(cls, run: RunDir, precision: str | None) -> Self:
        return cls(Program.of_run(run, _restored, precision))

    def __call__(self, scenes: Iterable[Scene]) -> Iterator[Found]:
        rest, size = iter(scenes), tuning.current().prediction_batch
        batches = iter(lambda: list(itertools.islice(rest, size)), [])
        for detections in map_ahead(self.detect, batches, BATCHES_AT_ONCE):
            yield from itertools.starmap(candidates, zip(*detections, strict=True))
