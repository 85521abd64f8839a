"""What a researcher's own code calls, through the public names, at a small and a large size."""

import argparse
import functools
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import soundfile

import uatr_jax
from benchmarks.measure import OURS, Row, race

RATE, CLIPS_A_GROUP = 22_050, 4
WAVEFORM_TRANSFORMS = ("time_shift", "tilt", "background")


def _noise(*shape: int) -> np.ndarray:
    return 0.1 * np.random.default_rng(shape).standard_normal(shape, np.float32)


def _dataset(inputs: np.ndarray, **options: Any) -> uatr_jax.Dataset:
    groups = np.arange(len(inputs)) // CLIPS_A_GROUP
    return uatr_jax.Dataset.from_arrays(inputs, groups % 4, groups, **options)


def _config(network: str, **changes: Any) -> Any:
    settings = {"model.name": network, "train.epochs": 4, "train.refit_at": ()}
    return uatr_jax.load_config("configs/bahtnet.py", settings | changes)


def _cross_entropy(model: Any, batch: Any, key: jax.Array, progress: jax.Array) -> Any:
    """The default's work, as a user would write it."""
    return model.loss(model(batch.inputs), batch.labels).mean(), {}


def own_methods(given: argparse.Namespace) -> Iterator[Row]:
    """A step in `train_and_evaluate`, as the run itself times its best epoch."""
    uatr_jax.register("own", _cross_entropy)
    data = _dataset(_noise(96, 5 * RATE), sample_rate=RATE)
    with tempfile.TemporaryDirectory() as scratch:
        soundfile.write(ambient := Path(scratch, "ambient.wav"), _noise(300 * RATE), RATE)
        cases = {
            "as shipped": {},
            "an objective of one's own": {"objective.name": "own"},
            "three waveform transforms": {
                "augment.transforms": WAVEFORM_TRANSFORMS,
                "augment.background.path": ambient,
            },
        }
        for network in ("small_cnn", "bahtnet")[: given.sizes]:
            for case, changes in cases.items():
                config, rows = _config(network, **changes), list[dict[str, float]]()
                folder = Path(scratch, network, case)
                uatr_jax.train_and_evaluate(config, folder, data=data, callbacks=[rows.append])
                step_ms = (
                    1000 * config.train.batch_size / max(row["examples_per_s"] for row in rows)
                )
                yield Row(f"{network} on CM3F, a step of 16 clips", case, step_ms, "ms")


def arrays(given: argparse.Namespace) -> Iterator[Row]:
    """Making a dataset with its search for copies, and scoring arrays beside the same files."""
    for shape in ((1000, 499), (100_000, 499), (100, 5 * RATE), (1000, 5 * RATE)):
        inputs, start = _noise(*shape), time.perf_counter()
        _dataset(inputs, sample_rate=RATE if shape[1] > RATE else None)
        work = f"from_arrays, {shape[0]:,} rows of {shape[1]:,}"
        yield Row(work, OURS, time.perf_counter() - start, "s")
    with tempfile.TemporaryDirectory() as scratch:
        data = _dataset(_noise(48, 5 * RATE), sample_rate=RATE)
        uatr_jax.train_and_evaluate(_config("bahtnet"), run := Path(scratch, "run"), data=data)
        model = uatr_jax.load(run)
        for seconds in (5, 600)[: given.sizes]:
            wave = _noise(seconds * RATE)
            soundfile.write(file := Path(scratch, "wave.wav"), wave, RATE, "FLOAT")
            jobs = {
                f"{OURS}: predict, a file": functools.partial(model.predict, file),
                f"{OURS}: predict, an array": functools.partial(
                    model.predict, wave, sample_rate=RATE
                ),
                f"{OURS}: embed, an array": functools.partial(model.embed, wave, sample_rate=RATE),
            }
            yield from race(f"BAHTNet, {seconds} s of sound", jobs, items=1, item="call", rounds=3)
