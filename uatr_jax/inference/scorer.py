"""A run's network, compiled for one batch size and kept in the cache.

Building it imports Flax, Orbax and librosa and traces the network, which takes longer than
scoring an hour of sound. A later process needs none of that.
"""

import dataclasses
import io
import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import jax
import numpy as np

from uatr_jax import ops
from uatr_jax.inference.card import Card
from uatr_jax.io import cache, files
from uatr_jax.ops import compiler, programs, tuning
from uatr_jax.process.threads import WORKERS
from uatr_jax.runs import RunDir

# XLA shares one batch among many cores well enough; a second fills the gaps.
BATCHES_AT_ONCE = min(WORKERS, 2)


class Restorable(Protocol):
    """A network as a pure function of its arrays."""

    card: Card
    arrays: list[Any]

    def score(self, arrays: list[Any], inputs: jax.Array) -> Sequence[jax.Array]:
        """Each result has a row for each input."""


Restore = Callable[[RunDir, str | None], Restorable]
"""Is also given a precision, or None for the run's own."""


def _key(run: RunDir, precision: str | None) -> str:
    package = Path(__file__).parents[1]
    code = [file.read_text(encoding="utf-8") for file in sorted(package.rglob("*.py"))]
    machine = [sys.prefix, jax.__version__, jax.local_devices()[0].device_kind, ops.signature()]
    batch_size = tuning.current().prediction_batch
    return files.fingerprint([run.model_stamp(), precision, batch_size, machine, code])


def _batch_of(card: Card) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((tuning.current().prediction_batch, *card.input_shape), np.float32)


def _serialised(restored: Restorable) -> bytes:
    def score(arrays: list[Any], inputs: jax.Array) -> tuple[jax.Array, ...]:
        return tuple(restored.score(arrays, inputs))

    program, kernels = programs.serialise(score, restored.arrays, _batch_of(restored.card))
    np.savez(
        file := io.BytesIO(),
        *restored.arrays,
        card=json.dumps(dataclasses.asdict(restored.card)),
        kernels=json.dumps(kernels),
        program=np.frombuffer(program, np.uint8),
    )
    return file.getvalue()


def _cached(path: Path) -> dict[str, np.ndarray] | None:
    """None if it is missing or damaged, which the checksums of a zip file show."""
    try:
        with path.open("rb") as file, np.load(file) as stored:
            arrays = dict(stored)
        os.utime(path)
    except Exception:  # NumPy and zipfile raise many kinds.
        return None
    return arrays


def _stored(run: RunDir, restore: Restore, precision: str | None) -> dict[str, np.ndarray]:
    path = files.cache_dir("scorers") / f"{_key(run, precision)}.npz"
    # The key knows nothing of the code of a component of the user's own.
    reusable = not run.manifest()["own_parts"]
    if reusable and (stored := _cached(path)):
        return stored
    built = _serialised(restore(run, precision))
    if reusable:
        cache.keep(path, built)
    return dict(np.load(io.BytesIO(built)))


class Program:
    """Gives a network's results for any number of examples."""

    def __init__(self, card: Card, arrays: Sequence[Any], score: Callable[..., Any]) -> None:
        self.card, self._arrays, inputs = card, jax.device_put(list(arrays)), _batch_of(card)
        self.batch_size = inputs.shape[0]
        lowered = jax.jit(score, compiler_options=compiler.options()).lower(self._arrays, inputs)
        self._compiled = lowered.compile()
        self._nothing = [np.empty((0, *own.shape[1:]), np.float32) for own in lowered.out_info]

    @classmethod
    def of_run(cls, run: RunDir, restore: Restore, precision: str | None) -> Self:
        """`restore` is called only if the cache lacks the run's program."""
        stored = _stored(run, restore, precision)
        kernels = json.loads(stored["kernels"].item())
        return cls(
            Card(**json.loads(stored["card"].item())),
            [stored[f"arr_{n}"] for n in range(len(stored) - 3)],
            programs.deserialise(stored["program"].tobytes(), kernels),
        )

    def __call__(self, inputs: np.ndarray | Sequence[np.ndarray]) -> list[np.ndarray]:
        parts = [self._nothing]
        for start in range(0, len(inputs), self.batch_size):
            batch = np.zeros((self.batch_size, *self.card.input_shape), np.float32)
            own = list(inputs[start : start + self.batch_size])
            np.stack(own, out=batch[: len(own)])
            parts.append(jax.device_get(self._compiled(self._arrays, batch)))
        return [np.concatenate(part)[: len(inputs)] for part in zip(*parts, strict=True)]


class Scored(NamedTuple):
    scores: np.ndarray
    """Calibrated."""
    novelty: np.ndarray
    """Above 1 means unknown."""
    embeddings: np.ndarray


def _restored(run: RunDir, precision: str | None) -> Restorable:
    from uatr_jax.inference.restoring import Restored

    return Restored(run, precision)


class Scorer:
    """A classifier's program."""

    def __init__(self, run: RunDir, precision: str | None = None) -> None:
        self._program = Program.of_run(run, _restored, precision)
        self.card, self.batch_size = self._program.card, self._program.batch_size
        self.embedding_width = self([]).embeddings.shape[1]

    def __call__(self, inputs: np.ndarray | list[np.ndarray]) -> Scored:
        """Scores any number of examples."""
        return Scored._make(self._program(inputs))
