"""How much F1 a detector keeps when its test scenes are pasted into large images.

Run as `python -m benchmarks.pasting WIDTH HEIGHT RUN ...`. Each scene is first resized to that
size. The runs, such as the folds of a sweep, are pooled.
"""

import collections
import sys
from collections.abc import Sequence

import numpy as np
import pandas as pd
from PIL import Image

import uatr_jax
from uatr_jax.config import DataSettings
from uatr_jax.data import loading
from uatr_jax.detection import scoring
from uatr_jax.detection.scenes import true_boxes
from uatr_jax.inference.model import Model
from uatr_jax.metrics import precision_recall_f1

Annotated = tuple[Image.Image, np.ndarray]

LAYOUTS = ((4, 4), (1, 20))


def _test_scenes(model: Model, size: tuple[int, int]) -> list[Annotated]:
    """Shuffled, so that neighbours are seldom of one pass."""
    data = DataSettings(**model.run.config()["data"])
    dataset = loading.load(data, "image", **model.predictor.reading)
    is_test = pd.DataFrame(model.run.split())["part"] == "test"
    table = dataset.examples[is_test.to_numpy()].sample(frac=1, random_state=0)
    scenes = []
    for source, boxes in zip(table["source"], true_boxes(table), strict=True):
        image = Image.open(dataset.root / source).convert("RGB")
        resized = image.resize(size, Image.Resampling.BILINEAR)
        scenes.append((resized, boxes / (image.size * 2) * (size * 2)))
    return scenes


def _pasted(scenes: Sequence[Annotated], columns: int) -> Annotated:
    width, height = scenes[0][0].size
    canvas, moved = Image.new("RGB", (columns * width, len(scenes) // columns * height)), []
    for number, (image, boxes) in enumerate(scenes):
        corner = number % columns * width, number // columns * height
        canvas.paste(image, corner)
        moved.append(boxes + corner * 2)
    return canvas, np.vstack(moved)


def _counts(model: Model, images: Sequence[Annotated], tile: str = "auto") -> np.ndarray:
    """Of each image: the right boxes, all the boxes, and the targets."""
    table, counts = model.predict([image for image, _ in images], tile=tile), []
    for number, (_, truth) in enumerate(images):
        boxes = table[table["file"] == f"array[{number}]"].iloc[:, 1:5].to_numpy(float)
        counts.append([(scoring.match(boxes, truth) >= 0).sum(), len(boxes), len(truth)])
    return np.array(counts)


def main(width: str, height: str, *runs: str) -> None:
    totals = collections.defaultdict[str, np.ndarray](lambda: np.zeros(3))
    for model in map(uatr_jax.load, runs):
        scenes = _test_scenes(model, (int(width), int(height)))
        alone = _counts(model, scenes)
        for rows, columns in LAYOUTS:
            each = rows * columns
            starts = range(0, len(scenes) - each + 1, each)
            if mosaics := [_pasted(scenes[start : start + each], columns) for start in starts]:
                totals[f"{rows}x{columns}, one by one"] += alone[: each * len(mosaics)].sum(0)
                totals[f"{rows}x{columns}, pasted"] += _counts(model, mosaics).sum(0)
                totals[f"{rows}x{columns}, untiled"] += _counts(model, mosaics, "whole").sum(0)
    for name, counts in totals.items():
        print(f"{name:20} F1 {precision_recall_f1(*counts)['f1']:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
