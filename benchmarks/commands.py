"""Whole commands, each in a new process with empty caches."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.audio import write_noise
from benchmarks.measure import Row, process

# DeepShip's size: 33,700 clips of 5 s, from about 600 recordings at 32 kHz.
CLIPS_PER_RECORDING = 50
DEEPSHIP_RECORDINGS = 674
# The progress bar appears once the step has been compiled.
FIRST_STEP, FIRST_EPOCH = "Training:", "Epoch 1/"


def _train(scratch: Path, config: str, *flags: str) -> tuple[float, float, dict[str, Any]]:
    """Seconds, peak gigabytes, and the result."""
    seconds, peak = process(
        "uatr_jax.train",
        f"--config=configs/{config}.py",
        *flags,
        f"--workdir={scratch / 'run'}",
        UATR_JAX_CACHE=str(scratch / "cache"),
        NUMBA_CACHE_DIR=str(scratch / "numba"),
    )
    return seconds, peak, json.loads((scratch / "run" / "result.json").read_text())


def _seconds_until(scratch: Path, *messages: str) -> list[float]:
    """From the start of BAHTNet's demonstration to each of its messages. The last ends it."""
    command = [sys.executable, "-m", "uatr_jax.train", "--config=configs/bahtnet.py"]
    caches = {"UATR_JAX_CACHE": str(scratch / "cache"), "NUMBA_CACHE_DIR": str(scratch / "numba")}
    # An installation has its modules' bytecode.
    environment = os.environ | caches | {"PYTHONDONTWRITEBYTECODE": ""}
    shutil.rmtree(scratch / "run", ignore_errors=True)
    start, said, seconds = time.perf_counter(), b"", []
    with subprocess.Popen(
        [*command, f"--workdir={scratch / 'run'}"], env=environment, stderr=subprocess.PIPE
    ) as run:
        for message in messages:
            while message.encode() not in said:
                if not (more := run.stderr.read1()):
                    raise RuntimeError(said.decode()[-2000:])
                said += more
            seconds.append(time.perf_counter() - start)
        run.kill()
    return seconds


def start_up(_: argparse.Namespace) -> Iterator[Row]:
    """The first epoch's end shows any cost that was only put off until after the first step."""
    for command in ("train", "evaluate", "predict", "export", "sweep", "report", "audit"):
        yield Row(command, "--help", process(f"uatr_jax.{command}", "--help")[0], "s", at_most=1)
    work = "BAHTNet's demonstration, to its first step"
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        yield Row(work, "simulating the ships too", *_seconds_until(scratch, FIRST_STEP), "s")
        for compiled in ("numba", "cache/xla", "cache/programs"):
            shutil.rmtree(scratch / compiled, ignore_errors=True)
        for case, most_s in (("nothing compiled", 20), ("all cached", 7)):
            to_step, to_epoch = _seconds_until(scratch, FIRST_STEP, FIRST_EPOCH)
            yield Row(work, case, to_step, "s", at_most=most_s)
            yield Row("The same, to the end of its first epoch", case, to_epoch, "s")


def demo(_: argparse.Namespace) -> Iterator[Row]:
    for config in ("bahtnet", "mgfgnet", "cnn_lstm", "sonar_mobilevit", "pso_detector"):
        with tempfile.TemporaryDirectory() as scratch:
            seconds, peak, result = _train(Path(scratch), config)
        work, chance = f"configs/{config}.py, simulated data", 1 / len(result["classes"])
        yield Row(work, "whole command, nothing cached", seconds, "s", at_most=360)
        yield Row(work, "peak memory", peak, "GB")
        figure = "accuracy" if "accuracy" in result["test"] else "f1"
        yield Row(work, f"{figure} on unseen groups", result["test"][figure], at_least=2 * chance)


def memory(_: argparse.Namespace) -> Iterator[Row]:
    """Prepares noise and trains the small CNN on it for an epoch. Takes 26 GB of TMPDIR."""
    peaks = []
    for recordings in (DEEPSHIP_RECORDINGS // 10, DEEPSHIP_RECORDINGS):
        with tempfile.TemporaryDirectory() as scratch:
            write_noise(Path(scratch, "data"), recordings, 5 * CLIPS_PER_RECORDING, 32_000)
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
