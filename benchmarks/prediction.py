"""The predict command with BAHTNet, each time in a new process."""

import argparse
import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import uatr_jax
from benchmarks import onnx_peer, usual_pipeline
from benchmarks.audio import write_recording
from benchmarks.measure import OURS, OURS_IN_BFLOAT16, Row, process, race_processes
from benchmarks.twins.bahtnet import BAHTNet
from benchmarks.twins.weights import as_torch
from uatr_jax.confidence.calibration import Calibration
from uatr_jax.ops import precision
from uatr_jax.runs import RunDir

ROUNDS = 3
# Seconds, hertz, and the least speed over the fastest peer.
RECORDINGS = {
    "60 min at 32 kHz": (3600, 32_000, 3),
    "11 min at 96 kHz": (660, 96_000, None),
    "12 s at 32 kHz": (12, 32_000, None),
}


def _train(scratch: Path) -> RunDir:
    brief = {"data.fleet.vessels": "4", "train.epochs": "1", "train.refit_at": "()"}
    uatr_jax.train_and_evaluate(uatr_jax.load_config("configs/bahtnet.py", brief), scratch / "run")
    return RunDir(scratch / "run")


def _save_for_peers(run: RunDir, folder: Path) -> None:
    import orbax.checkpoint as ocp

    [best] = run.path.glob("checkpoints/*/best")
    arrays = ocp.StandardCheckpointer().restore(best)
    network = {
        name.split(".", 2)[2]: array for name, array in arrays.items() if ".network." in name
    }
    scaling = {name: np.asarray(arrays[f"stats.{name}"]) for name in ("mean", "std")}
    gain = run.arrays("confidence", Calibration, "calibration").gain
    np.savez(folder / "scaling.npz", gain=gain, **scaling)
    twin = BAHTNet(len(run.finished()["classes"])).eval()
    twin.load_state_dict(as_torch(network))
    torch.save(twin, folder / "twin.pt")
    onnx_peer.export(twin, np.zeros((16, 3, 128, 216), np.float32), folder / "twin.onnx")


def _predict(run: RunDir, recording: Path, *flags: str) -> tuple[float, float]:
    output = f"--output={recording.with_suffix('.csv')}"
    return process(
        "uatr_jax.predict", f"--run={run.path}", output, "--overwrite", *flags, recording
    )


def _peer(engine: str, recording: Path) -> tuple[float, float]:
    folder = recording.parent
    return process("benchmarks.usual_pipeline", engine, folder, recording, folder / f"{engine}.csv")


def predict(options: argparse.Namespace) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        run = _train(scratch := Path(folder))
        _save_for_peers(run, scratch)
        short = write_recording(scratch / "short.wav", 12, 32_000)
        yield Row("Predict, 12 s at 32 kHz", "a run's first use", _predict(run, short)[0], "s")
        for name, (seconds, rate, least) in list(RECORDINGS.items())[: 2 * options.sizes - 1]:
            work, recording = f"Predict, {name}", write_recording(scratch / "a.wav", seconds, rate)
            commands = {}
            if precision.fastest() != precision.choose("auto"):
                rounded = functools.partial(_predict, run, recording, "--precision=bfloat16")
                commands[OURS_IN_BFLOAT16] = rounded
            # Last, so that its scores are the ones that are compared.
            commands[OURS] = functools.partial(_predict, run, recording)
            for engine in usual_pipeline.ENGINES:
                commands[f"librosa + {engine}"] = functools.partial(_peer, engine, recording)
            yield from race_processes(work, commands, least, ROUNDS)
            ours = pd.read_csv(recording.with_suffix(".csv")).filter(like="p_").to_numpy()
            theirs = np.loadtxt(scratch / "onnxruntime.csv", delimiter=",")[:, 1:]
            gap = np.abs(ours[: len(theirs)] - theirs).max()  # They leave out a shorter end.
            yield Row(work, "largest difference in a score", gap, at_most=0.01)


def predict_memory(_: argparse.Namespace) -> Iterator[Row]:
    """Takes 14 GB of TMPDIR."""
    with tempfile.TemporaryDirectory() as folder:
        run = _train(scratch := Path(folder))
        _predict(run, write_recording(scratch / "a.wav", 12, 32_000))
        for rate in (32_000, 192_000):
            peaks = []
            for hours in (1, 10):
                seconds, peak = _predict(
                    run, write_recording(scratch / "a.wav", 3600 * hours, rate)
                )
                work = f"Predict, {hours} h at {rate // 1000} kHz"
                yield Row(work, "peak memory", peak, f"GB ({seconds:.0f} s)", at_most=2)
                peaks.append(peak)
            yield Row(work, "peak memory over that of 1 h", peaks[1] / peaks[0], "x", at_most=1.1)
