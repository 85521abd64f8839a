"""Small datasets and configs that several tests build."""

import zlib

import numpy as np
import orbax.checkpoint as ocp
import pandas as pd
import soundfile
from ml_collections import ConfigDict
from PIL import Image
from scipy import ndimage

from uatr_jax import load_config
from uatr_jax.data.dataset import Dataset

RATE = 8000
# A run that takes seconds.
SMALL = {
    "data.name": "folder",
    "data.clip_s": "0.5",
    "data.fractions": "0.6,0.2,0.2",
    "frontend.name": "fbank",
    "frontend.sample_rate": str(RATE),
    "frontend.n_bins": "16",
    "frontend.n_fft": "256",
    "frontend.hop_length": "256",
    "model.name": "small_cnn",
    "model.depth": "2",
    "loss.name": "cross_entropy",
    "optimizer.learning_rate": "0.003",
    "train.epochs": "4",
    "train.batch_size": "8",
    "train.steps_per_call": "1",
    "train.refit_at": "()",
}


def write_noise(path, seconds=1.0, rate=RATE, tone_hz=0, **options):
    """Noise that is different for every name and folder, with a tone if asked."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(zlib.crc32("/".join(path.parts[-3:]).encode()))
    time = np.arange(round(seconds * rate)) / rate
    sound = 0.05 * rng.standard_normal(len(time)) + 0.1 * np.sin(2 * np.pi * tone_hz * time)
    soundfile.write(path, sound, rate, **options)
    return path


def write_tones(root, classes=("high", "low"), vessels=5):
    """Two recordings of three clips for each vessel; the class is the pitch of a tone."""
    for index, label in enumerate(classes):
        for vessel in range(vessels):
            for take in "ab":
                path = root / label / f"ship{vessel}" / f"{take}.wav"
                write_noise(path, 1.5, tone_hz=2500 / (1 + 3 * index) + 10 * vessel)
    return root


def texture(seed, shape=(60, 80)):
    """An 8-bit picture unlike that of any other seed."""
    values = ndimage.gaussian_filter(
        np.random.default_rng(seed).standard_normal(shape), min(shape) / 40
    )
    return (255 * (values - values.min()) / np.ptp(values)).astype(np.uint8)


def write_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def write_voc(path, boxes, size=None):
    """`boxes` are `(label, xmin, ymin, xmax, ymax)`."""
    sized = "<size><width>{}</width><height>{}</height></size>".format(*size) if size else ""
    objects = "".join(
        "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax>"
        "<ymax>{}</ymax></bndbox></object>".format(*box)
        for box in boxes
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"<annotation><owner><name>x</name></owner>{sized}{objects}</annotation>")


def small_overrides(root, **changes):
    """`train__epochs=2` sets `train.epochs`."""
    dotted = {key.replace("__", "."): str(value) for key, value in changes.items()}
    return SMALL | {"data.path": str(root)} | dotted


def small_config(root, **changes):
    return load_config("configs/bahtnet.py", small_overrides(root, **changes))


SEABED = {"scenes": 90}


def sonar_config(name):
    config = load_config(f"configs/{name}.py").to_dict()
    config["data"]["seabed"] |= SEABED
    if name == "pso_detector":
        config["frontend"]["image_size"] = (96, 96)
        config["model"]["cues"] = ("highlight", "shadow", "canny")
        config["train"] |= {"epochs": 8, "particles": 8}
    else:
        config["frontend"]["image_size"] = (24, 24)
        config["model"], config["augment"]["average_views"] = {"name": "small_cnn"}, True
        config["optimizer"]["learning_rate"], config["train"]["epochs"] = 1e-2, 30
    return ConfigDict(config)


def source_of(recordings):
    """A source without sound, from `(label, group, clips)` or `(label, group, clips, content)`."""
    examples = pd.DataFrame(
        {
            "source": f"{label}/{number}.wav",
            "start_s": 5.0 * clip,
            "label": label,
            "group": group,
            "identified": True,
            "content": content[0] if content else f"sound {number}",
        }
        for number, (label, group, clips, *content) in enumerate(recordings)
        for clip in range(clips)
    )
    return Dataset("folder", sorted(set(examples["label"])), examples, "vessel", "", [], None)


def stored_arrays(workdir):
    """Every array of the latest checkpoint, read by Orbax alone."""
    [step] = (path for path in (workdir / "checkpoints").iterdir() if path.name.isdigit())
    return {
        f"{item}/{name}": array
        for item in ("state", "best")
        for name, array in ocp.StandardCheckpointer().restore(step / item).items()
    }


def assert_same_run(first, second):
    """Weights, optimiser state and metrics are equal to the bit."""
    np.testing.assert_equal(stored_arrays(first), stored_arrays(second))
    metrics = [pd.read_json(run / "metrics.jsonl", lines=True) for run in (first, second)]
    pd.testing.assert_frame_equal(*(table.drop(columns="examples_per_s") for table in metrics))
    assert (first / "result.json").read_text() == (second / "result.json").read_text()


def snapshot(folder):
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.name != ".lock"
    }
