"""Whole commands, each in a new process with empty caches."""

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from benchmarks.measure import Row, process

# DeepShip's size: 33,700 clips of 5 s, from about 600 recordings at 32 kHz.
CLIPS_PER_RECORDING = 50
DEEPSHIP_RECORDINGS = 674


def _train(scratch: Path, config: str, *flags: str) -> tuple[float, float, dict[str, Any]]:
    """Seconds, peak gigabytes, and the result."""
    seconds, peak = process(
        *(
            "uatr_jax.train",
            f"--config=configs/{config}.py",
            *flags,
            f"--workdir={scratch / 'run'}",
        ),
        UATR_JAX_CACHE=str(scratch / "cache"),
        NUMBA_CACHE_DIR=str(scratch / "numba"),
    )
    return seconds, peak, json.loads((scratch / "run" / "result.json").read_text())


def demo(_: argparse.Namespace) -> Iterator[Row]:
    for config in ("bahtnet", "mgfgnet", "cnn_lstm", "sonar_mobilevit", "pso_detector"):
        with tempfile.TemporaryDirectory() as scratch:
            seconds, peak, result = _train(Path(scratch), config)
        work, chance = f"configs/{config}.py, simulated data", 1 / len(result["classes"])
        yield Row(work, "whole command, nothing cached", seconds, "s", at_most=360)
        yield Row(work, "peak memory", peak, "GB")
        figure = "accuracy" if "accuracy" in result["test"] else "f1"
        yield Row(work, f"{figure} on unseen groups", result["test"][figure], at_least=2 * chance)


def _write_noise(root: Path, recordings: int) -> None:
    rng = np.random.default_rng(0)
    for number in range(recordings):
        path = root / f"class-{number % 4}" / f"{number}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        noise = rng.integers(-3000, 3000, CLIPS_PER_RECORDING * 5 * 32_000, np.int16)
        soundfile.write(path, noise, 32_000)


def memory(_: argparse.Namespace) -> Iterator[Row]:
    """Prepares noise and trains the small CNN on it for an epoch. Takes 26 GB of TMPDIR."""
    peaks = []
    for recordings in (DEEPSHIP_RECORDINGS // 10, DEEPSHIP_RECORDINGS):
        with tempfile.TemporaryDirectory() as scratch:
            _write_noise(Path(scratch, "data"), recordings)
            settings = {"data.name": "folder", "data.path": f"{scratch}/data"}
            settings |= {"model.name": "small_cnn", "train.epochs": 1}
            flags = [f"--config.{key}={value}" for key, value in settings.items()]
            seconds, peak, result = _train(Path(scratch), "bahtnet", *flags)
        clips = sum(part["examples"] for part in result["parts"].values())
        work = f"Prepare and train on {clips:,} clips"
        yield Row(work, "whole command, nothing cached", seconds, "s")
        yield Row(work, "peak memory", peak, "GB", at_most=6)
        peaks.append(peak)
    yield Row("Ten times the data", "peak memory grows by", peaks[1] / peaks[0], "x", at_most=2)
