"""The learned detector on a swath and on ten times its length, beside its PyTorch twin."""

import argparse
import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from scipy.special import expit, logit

import uatr_jax
from benchmarks import onnx_peer, usual_search
from benchmarks.measure import OURS, Row, process, race, race_processes
from benchmarks.twins.detector import Detector
from benchmarks.twins.weights import as_torch
from uatr_jax.detection.learned.decoding import LEAST_SCORE
from uatr_jax.detection.learned.network import FIRST_SCORE
from uatr_jax.detection.search import read_window
from uatr_jax.io.images import read_image
from uatr_jax.runs import RunDir


def _train(scratch: Path) -> Path:
    """The recipe's network, briefly, on simulated scenes. It downloads the backbone."""
    brief = {"data.seabed.scenes": 90, "frontend.image_size": 224, "augment.views": 2}
    config = uatr_jax.load_config("configs/robust_detector.py", brief)
    uatr_jax.train_and_evaluate(config, scratch / "run")
    return scratch / "run"


def _save_twin(run: RunDir, folder: Path) -> Detector:
    config, classes = run.config(), len(run.finished()["classes"])
    side, head = config["frontend"]["image_size"][0], config["model"]
    arrays = {name.partition(".network.")[2]: own for name, own in run.best_arrays().items()}
    twin = Detector(side, classes, head["width"], head["depth"]).eval()
    twin.load_state_dict(as_torch({name: own for name, own in arrays.items() if name}))
    torch.save(twin, folder / "twin.pt")
    batch = np.zeros((usual_search.BATCH, side, side), np.float32)
    onnx_peer.export(twin, batch, folder / "twin.onnx")
    return twin


def _on_one_batch(searcher: Any, twin: Detector, folder: Path, path: Path) -> Iterator[Row]:
    """The networks alone, in one process."""
    picture, side = read_image(path), searcher.input_size[0]
    corners = searcher.windows(picture).boxes[: usual_search.BATCH]
    scenes = [read_window(picture, box, searcher.input_size) for box in corners]
    tiles = usual_search.tiles_of(Image.open(path), corners, side)
    jobs = {OURS: lambda: searcher.detector.detect(scenes)}
    for name, engine in usual_search.ENGINES.items():
        jobs[name] = functools.partial(engine(folder), tiles)
    work = f"Detector's network, {len(scenes)} tiles of {side}x{side}"
    yield from race(work, jobs, items=len(scenes), item="tile", at_least=1)
    with torch.no_grad():
        best = expit(twin(torch.from_numpy(tiles)).numpy()[..., 4].max(1) + logit(FIRST_SCORE))
    ours = jobs[OURS]()[1].max(1)
    gap = np.abs(np.maximum(ours, LEAST_SCORE) - np.maximum(best, LEAST_SCORE)).max()
    yield Row(work, "best score less the twin's in float32", float(gap), at_most=0.02)


def _predict(run: Path, path: Path) -> tuple[float, float]:
    output = f"--output={path.with_suffix('.csv')}"
    return process("uatr_jax.predict", f"--run={run}", output, "--overwrite", path)


def swath(options: argparse.Namespace) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        run, path = options.detector or _train(folder), folder / "swath.jpg"
        twin, predictor = _save_twin(RunDir(run), folder), uatr_jax.load(run).predictor
        searcher: Any = predictor.searcher  # type: ignore[attr-defined]
        speckle = np.random.default_rng(0).gamma(6, 15, (2009, 2048)).clip(0, 255).astype(np.uint8)
        pixels = np.asarray(Image.open(options.swath).convert("L")) if options.swath else speckle
        for repeats, rounds in ((1, 3), (10, 1))[: options.sizes]:
            image = Image.fromarray(np.tile(pixels, (repeats, 1)))
            image.save(path, quality=95)
            corners = searcher.windows(read_image(path)).boxes
            np.savez(folder / "tiles.npz", corners=corners, side=searcher.input_size[0])
            if repeats == 1:  # It also leaves each contender's program in its cache.
                yield from _on_one_batch(searcher, twin, folder, path)
            commands = {OURS: functools.partial(_predict, run, path)}
            for name in usual_search.ENGINES:
                peer = functools.partial(process, "benchmarks.usual_search", name, folder, path)
                commands[f"Pillow + {name}"] = peer
            work = f"Swath of {image.width}x{image.height}, {len(corners):,} tiles"
            yield from race_processes(work, commands, 1, rounds)
