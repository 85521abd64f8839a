"""A classifier through the commands: training, a kill, resuming and prediction."""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from PIL import Image
from scipy import ndimage

from benchmarks.measure import Row, process
from benchmarks.papers import CONFIGS, TINY
from benchmarks.tasks import Alone
from tfds_builders import fleet
from uatr_jax.runs import RunDir

# Training and prediction batch differently, so their 16-bit sums are rounded differently.
SCORE_TOLERANCE = {"float32": 0.002, "float16": 0.05, "bfloat16": 0.15}


def _write_ships(root: Path, vessels: int, seconds: int) -> None:
    rng = np.random.default_rng(0)
    for label, design in fleet.DESIGNS.items():
        for number in range(vessels):
            (folder := root / label / f"{label}-{number}").mkdir(parents=True)
            sound = fleet.record_pass(fleet.draw_vessel(design, rng), seconds, rng)
            soundfile.write(folder / "pass.wav", sound, fleet.SAMPLE_RATE, "FLOAT")


def _write_textures(root: Path, images: int) -> None:
    rng = np.random.default_rng(0)
    for label, blur in (("fine", 1), ("coarse", 3)):
        (root / label).mkdir(parents=True)
        for number in range(images):
            values = ndimage.gaussian_filter(rng.standard_normal((128, 128)), blur)
            pixels = (128 + 40 * values / values.std()).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(root / label / f"{number}.png")


def _kill_at_first_checkpoint(command: list[str], run: RunDir, log: Path) -> None:
    with log.open("w") as said, subprocess.Popen(command, stderr=said) as training:
        while not run.has_checkpoint():
            if training.poll() is not None:
                raise RuntimeError(log.read_text()[-1000:])
            time.sleep(0.02)
        training.kill()


def _score_gap(run: RunDir, data: Path, scan: Path) -> float:
    """Between the test set's scores in training and those that `predict` gives its files."""
    tested = pd.read_csv(run.path / "predictions.csv")
    tested = tested[tested["start_s"] == 0].set_index("source").filter(regex="^p_")
    paths = [str(data / source) for source in tested.index]
    process("uatr_jax.predict", f"--run={run.path}", f"--output={scan}", *paths)
    predicted = pd.read_csv(scan).drop_duplicates("file").set_index("file").loc[paths]
    return float(np.abs(predicted[tested.columns].to_numpy() - tested.to_numpy()).max())


def check(_: Alone, name: str, tiny: bool) -> Iterator[Row]:
    """On simulated data, with the network at its paper's size unless `tiny`."""
    work, epochs = f"{name}, a short run", 3 if tiny else 20
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        data, run = scratch / "data", RunDir(scratch / "run")
        if name == "mobilevit":
            _write_textures(data, 10 if tiny else 40)
        else:
            _write_ships(data, 4 if tiny else 12, 1 if tiny else 10)
        settings = {"data.name": "folder", "data.path": data, "train.epochs": epochs}
        command = [
            sys.executable,
            "-m",
            "uatr_jax.train",
            f"--config={CONFIGS[name][0]}",
            f"--workdir={run.path}",
            *(
                f"--config.{key}={value}"
                for key, value in (settings | TINY[name] if tiny else settings).items()
            ),
        ]
        start = time.perf_counter()
        _kill_at_first_checkpoint(command, run, scratch / "killed.log")
        precision = run.manifest()["precision"]
        yield Row(work, f"to a checkpoint, in {precision}", time.perf_counter() - start, "s")

        resumed = subprocess.run(command, capture_output=True, text=True)
        stored = re.search(r"Resuming after (\d+) epoch", resumed.stderr)
        if resumed.returncode or not stored:
            raise RuntimeError(resumed.stderr[-1000:])
        yield Row(work, "epochs trained after the kill", epochs - int(stored[1]), at_least=1)
        first, *later = (row["train_loss"] for row in run.metrics())
        yield Row(
            work, "least loss over the first", min(later) / first, at_most=None if tiny else 0.97
        )

        gap = _score_gap(run, data, scratch / "scan.csv")
        yield Row(work, "predict less training's scores", gap, at_most=SCORE_TOLERANCE[precision])
