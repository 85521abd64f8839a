"""A run's classifier, compiled for one batch size and kept in the cache.

Building it imports Flax, Orbax and librosa and traces the network, which takes longer than
scoring an hour of sound. A later process needs none of that.
"""

import dataclasses
import io
import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from uatr_jax import ops
from uatr_jax.inference.card import Card
from uatr_jax.io import cache, files
from uatr_jax.ops import compiler, programs, tuning
from uatr_jax.runs import RunDir


def _key(run: RunDir, batch_size: int) -> str:
    package = Path(__file__).parents[1]
    code = [file.read_text(encoding="utf-8") for file in sorted(package.rglob("*.py"))]
    machine = [sys.prefix, jax.__version__, jax.local_devices()[0].device_kind, ops.signature()]
    return files.fingerprint([run.model_stamp(), batch_size, machine, code])


def _build(run: RunDir, batch_size: int) -> bytes:
    from uatr_jax.inference.restoring import Restored

    restored = Restored(run)
    card, arrays = restored.card, restored.arrays
    inputs = jax.ShapeDtypeStruct((batch_size, *card.input_shape), np.float32)
    program, kernels = programs.serialise(restored.score, arrays, inputs)
    np.savez(
        file := io.BytesIO(),
        *arrays,
        card=json.dumps(dataclasses.asdict(card)),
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


def _stored(run: RunDir, batch_size: int) -> dict[str, np.ndarray]:
    path = files.cache_dir("scorers") / f"{_key(run, batch_size)}.npz"
    # The key knows nothing of the code of a part of the user's own.
    reusable = not run.manifest()["own_parts"]
    if reusable and (stored := _cached(path)):
        return stored
    built = _build(run, batch_size)
    if reusable:
        cache.keep(path, built)
    return dict(np.load(io.BytesIO(built)))


class Scored(NamedTuple):
    scores: np.ndarray
    """Calibrated."""
    novelty: np.ndarray
    """Above 1 means unknown."""
    embeddings: np.ndarray


class Scorer:
    def __init__(self, run: RunDir) -> None:
        self.batch_size = tuning.current().prediction_batch
        stored = _stored(run, self.batch_size)
        self.card = Card(**json.loads(stored["card"].item()))
        kernels = json.loads(stored["kernels"].item())
        program = programs.deserialise(stored["program"].tobytes(), kernels)
        self._arrays = jax.device_put([stored[f"arr_{n}"] for n in range(len(stored) - 3)])
        inputs = jax.ShapeDtypeStruct((self.batch_size, *self.card.input_shape), np.float32)
        call = jax.jit(program, compiler_options=compiler.options())
        lowered = call.lower(self._arrays, inputs)
        self._compiled = lowered.compile()
        self._nothing = Scored._make(
            np.empty((0, *output.shape[1:]), np.float32) for output in lowered.out_info
        )
        self.embedding_width = self._nothing.embeddings.shape[1]

    def __call__(self, inputs: np.ndarray | list[np.ndarray]) -> Scored:
        """Scores any number of examples."""
        parts = [self._nothing]
        for start in range(0, len(inputs), self.batch_size):
            batch = np.zeros((self.batch_size, *self.card.input_shape), np.float32)
            own = list(inputs[start : start + self.batch_size])
            np.stack(own, out=batch[: len(own)])
            parts.append(jax.device_get(self._compiled(self._arrays, batch)))
        return Scored._make(
            np.concatenate(part)[: len(inputs)] for part in zip(*parts, strict=True)
        )
