"""The predict command with BAHTNet, each time in a new process."""

import argparse
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import torch

import uatr_jax
from benchmarks.measure import Row, process
from benchmarks.twins.weights import as_torch
from uatr_jax.confidence.calibration import Calibration
from uatr_jax.runs import RunDir

ROUNDS = 3


def _record(path: Path, seconds: int, rate: int) -> Path:
    """A minute of noise, over and over."""
    minute = np.random.default_rng(0).integers(-3000, 3000, min(seconds, 60) * rate, np.int16)
    with soundfile.SoundFile(path, "w", rate, 1, "PCM_16", format="RF64") as file:
        for _ in range(max(seconds // 60, 1)):
            file.write(minute)
    return path


def _train(scratch: Path) -> RunDir:
    brief = {"data.fleet.vessels": "4", "train.epochs": "1", "train.refit_at": "()"}
    uatr_jax.train_and_evaluate(uatr_jax.load_config("configs/bahtnet.py", brief), scratch / "run")
    return RunDir(scratch / "run")


def _save_for_torch(run: RunDir, path: Path) -> None:
    import orbax.checkpoint as ocp

    [best] = run.path.glob("checkpoints/*/best")
    arrays = ocp.StandardCheckpointer().restore(best)
    network = {
        name.split(".", 2)[2]: array for name, array in arrays.items() if ".network." in name
    }
    scaling = {name: torch.tensor(np.asarray(arrays[f"stats.{name}"])) for name in ("mean", "std")}
    gain = float(run.arrays("confidence", Calibration, "calibration").gain)
    torch.save({"network": as_torch(network), "gain": gain, "classes": 4, **scaling}, path)


def _predict(run: RunDir, recording: Path) -> tuple[float, float]:
    output = f"--output={recording.with_suffix('.csv')}"
    return process("uatr_jax.predict", f"--run={run.path}", output, "--overwrite", recording)


def predict(options: argparse.Namespace) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        run = _train(scratch := Path(folder))
        _save_for_torch(run, weights := scratch / "twin.pt")
        short = _record(scratch / "short.wav", 12, 32_000)
        yield Row("Predict, 12 s", "a run's first use", _predict(run, short)[0], "s")
        seconds = statistics.median(_predict(run, short)[0] for _ in range(ROUNDS))
        yield Row("Predict, 12 s", "compilation cached", seconds, "s", at_most=8)

        for minutes, rate, least in ((60, 32_000, 2), (11, 96_000, None))[: options.sizes]:
            recording, theirs = _record(scratch / "a.wav", 60 * minutes, rate), scratch / "peer.csv"
            turns = [
                (
                    _predict(run, recording),
                    process("benchmarks.usual_pipeline", weights, recording, theirs),
                )
                for _ in range(ROUNDS)
            ]
            work, medians = (
                f"Predict, {minutes} min at {rate // 1000} kHz",
                np.median(turns, axis=0),
            )
            for name, (seconds, peak) in zip(
                ("uatr-jax", "librosa + PyTorch"), medians, strict=True
            ):
                yield Row(work, name, seconds, f"s ({peak:.2f} GB)")
            yield Row(work, "speed over the peer", medians[1, 0] / medians[0, 0], "x", least)
            ours = pd.read_csv(recording.with_suffix(".csv")).filter(like="p_").to_numpy()
            gap = np.abs(ours - pd.read_csv(theirs, header=None).to_numpy()[:, 1:]).max()
            yield Row(work, "largest difference in a score", gap, at_most=0.01)


def predict_memory(_: argparse.Namespace) -> Iterator[Row]:
    """Takes 14 GB of TMPDIR."""
    with tempfile.TemporaryDirectory() as folder:
        run = _train(scratch := Path(folder))
        _predict(run, _record(scratch / "a.wav", 12, 32_000))
        for rate in (32_000, 192_000):
            peaks = []
            for hours in (1, 10):
                seconds, peak = _predict(run, _record(scratch / "a.wav", 3600 * hours, rate))
                work = f"Predict, {hours} h at {rate // 1000} kHz"
                yield Row(work, "peak memory", peak, f"GB ({seconds:.0f} s)", at_most=2)
                peaks.append(peak)
            yield Row(work, "peak memory over that of 1 h", peaks[1] / peaks[0], "x", at_most=1.1)
