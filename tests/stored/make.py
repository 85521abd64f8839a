"""Makes `released/`. Run it in an empty folder, with a checkout of commit 6b2dfd3 on PYTHONPATH.

All data are simulated: the tones of `tests.support.write_tones`, and the simulated seabed.
"""

import contextlib
import json
import os
import shutil
from pathlib import Path
from unittest import mock

from flax import nnx

import uatr_jax
from tests.support import SEABED, small_overrides, sonar_config, write_tones
from tfds_builders import SimulatedSonar
from uatr_jax import models
from uatr_jax.config import DataSettings
from uatr_jax.inference import scan
from uatr_jax.runs.checkpoints import by_name
from uatr_jax.training.loop import Loop

HERE = Path(__file__).parent
RELEASED, MINE = HERE / "released", HERE / "mine.py"
RECORDINGS = ["tones/high/ship0", "tones/low/ship3"]
NOT_NEEDED = ("report.html", "tensorboard", "samples.npz", ".lock", "*.lock")
# Networks whose arrays are stored otherwise now, with the shape of their input.
CHANGED = {"cnn_lstm": (193,), "dinov2": (28, 28, 3), "vggish": (32, 32, 1), "yamnet": (32, 32, 1)}


def keep(folder, name, *without):
    shutil.copytree(folder, RELEASED / name, ignore=shutil.ignore_patterns(*NOT_NEEDED, *without))


def keep_predictions(run, name, paths):
    uatr_jax.load(run).predict(paths).to_csv(RELEASED / f"{name}.csv", index=False)


@contextlib.contextmanager
def stopped(owner, method, after):
    """Presses Ctrl-C in place of the call that follows `after` others."""
    original, calls = getattr(owner, method), []

    def counted(*arguments):
        if len(calls) == after:
            raise KeyboardInterrupt
        calls.append(arguments)
        return original(*arguments)

    with mock.patch.object(owner, method, counted), contextlib.suppress(KeyboardInterrupt):
        yield


def make_sweep():
    """Of the three runs, one finishes, one is stopped after its first epoch, and one waits."""
    overrides = small_overrides("tones", train__epochs=3, model__width=4, optimizer__name="adam")
    with stopped(Loop, "_finish_epoch", after=4):
        uatr_jax.run_sweep(MINE, "networks", "tables", overrides, repeats=1)
    keep("tables", "tables")
    keep_predictions("tables/networks/mine/0", "mine", RECORDINGS)
    uatr_jax.run_sweep(MINE, "networks", "tables", overrides, repeats=1, shard=(2, 3))
    shutil.copy("tables/networks/small/0/metrics.jsonl", RELEASED / "small.jsonl")


def make_cnn_lstm():
    """Its optimiser's state would take three times the room of all the rest, and is left out."""
    overrides = {"data.name": "folder", "data.path": "tones", "data.clip_s": 0.5}
    overrides |= {"data.fractions": "0.6,0.2,0.2", "train.epochs": 30, "train.batch_size": 8}
    overrides |= {"frontend.name": "mfcc_vector", "frontend.sample_rate": 8000}
    uatr_jax.train_and_evaluate(uatr_jax.load_config("configs/cnn_lstm.py", overrides), "cnn_lstm")
    keep("cnn_lstm", "cnn_lstm", "state")
    keep_predictions("cnn_lstm", "cnn_lstm", RECORDINGS)


def make_scan():
    model = uatr_jax.load("tables/networks/mine/0")
    with stopped(scan.Journal, "add", after=2):
        scan.scan(model, RECORDINGS, Path("scan/scan.csv"), model.options(), scan.Extras(), False)
    keep("scan", "scan")


def make_detector():
    crops, detector = sonar_config("sonar_mobilevit"), sonar_config("pso_detector")
    crops.model.width, crops.model.depth, crops.train.epochs = 4, 2, 10
    detector.model.classifier, detector.model.compare = "crops", False
    uatr_jax.train_and_evaluate(crops, "crops")
    uatr_jax.train_and_evaluate(detector, "detector")
    keep("detector", "detector", "state", "seen.npz")
    shutil.copytree(SimulatedSonar.locate(DataSettings(seabed=SEABED)), "scenes")
    keep_predictions("detector", "detector", sorted(Path("scenes").rglob("*.png"))[:6])


def list_arrays():
    shapes = {}
    for name, shape in CHANGED.items():
        params, stats = nnx.state(models.build(name, shape, 3), nnx.Param, ...)
        arrays = by_name({"params": {"network": params}, "stats": {"network": stats}})
        shapes[name] = {
            "input_shape": shape,
            "arrays": {key: array.shape for key, array in arrays.items()},
        }
    lines = [f"{json.dumps(name)}: {json.dumps(own)}" for name, own in shapes.items()]
    (RELEASED / "arrays.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    RELEASED.mkdir()
    for recording in write_tones(Path("tones")).rglob("*.wav"):
        os.utime(recording, (0, 0))  # A scan knows its files by their sizes and times.
    list_arrays()
    make_sweep()
    make_scan()
    make_cnn_lstm()
    make_detector()
