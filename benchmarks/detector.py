"""The swarm beside pyswarms, the detector's fitting and detection, and the search for copies."""

import argparse
import contextlib
import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

import uatr_jax
from benchmarks.measure import OURS, Row, race
from tfds_builders import seabed
from uatr_jax.detection.boxes import overlap
from uatr_jax.detection.pso import cues, fitting
from uatr_jax.detection.swarm import Swarm
from uatr_jax.duplicates import copies, flips, turns


def _rastrigin(x: Any, xp: Any = jnp) -> Any:
    return (x**2 + 10 - 10 * xp.cos(2 * np.pi * x)).sum(1)


def _run_of(mass: np.ndarray) -> np.ndarray:
    stretch = np.cumsum(mass <= 0, axis=0)
    return (stretch == np.take_along_axis(stretch, mass.argmax(0)[None], 0)) & (mass > 0)


def _span_of(mass: np.ndarray, trim: np.ndarray) -> list[np.ndarray]:
    total = mass.cumsum(0)
    before = (share * total[-1] - total + mass for share in (trim, 1 - trim))
    return [(part / np.maximum(mass, 1e-9)).clip(0, 1).mean(0) for part in before]


def soft_miss_in_numpy(positions: np.ndarray, maps: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """`fitting.soft_miss(1)` for one target a scene, on all particles and a few scenes at once."""
    positions = positions.astype(np.float32)
    (level, trim, grow), hits = positions[:, -3:].T, 0
    for start in range(0, len(maps), 4):  # As many as stay in the cache.
        own = maps[start : start + 4]
        fused = (own.reshape(-1, own.shape[-1]) @ positions[:, :-3].T).reshape(*own.shape[:3], -1)
        mass = np.maximum(fused - level * fused.max(1).max(1)[:, None, None], 0)
        columns = _run_of(mass.sum(1).swapaxes(0, 1)).astype(np.float32)
        rows = _run_of(by_row := np.einsum("shwp,wsp->hsp", mass, columns)).astype(np.float32)
        columns *= _run_of(by_column := np.einsum("shwp,hsp->wsp", mass, rows) * columns)
        (left, right), (top, bottom) = (
            _span_of(by_column * columns, trim),
            _span_of(by_row * rows, trim),
        )
        wider, taller = grow * (right - left), grow * (bottom - top)
        boxes = np.stack([left - wider, top - taller, right + wider, bottom + taller], -1).clip(
            0, 1
        )
        overlaps = overlap(boxes, targets[start : start + 4])
        hits += ((overlaps > 0) / (1 + np.exp((0.5 - overlaps) / fitting.SOFTNESS))).sum(0)
    return 1 - hits / len(maps)


def _pyswarms(
    swarm: Swarm, fitness: Callable[..., Any], low: np.ndarray, high: np.ndarray
) -> Callable[[], object]:
    def search() -> object:
        # It writes a log file to the current folder.
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            from pyswarms.single import GlobalBestPSO

            options = {"c1": swarm.own_pull, "c2": swarm.social_pull, "w": 0.7}
            optimizer = GlobalBestPSO(
                swarm.particles, len(low), options, (low, high), bh_strategy="nearest"
            )
            logging.disable(logging.INFO)
            return optimizer.optimize(fitness, swarm.iterations, verbose=False)

    return search


def _scenes(count: int) -> list[tuple[Image.Image, np.ndarray]]:
    labels = list(seabed.TARGETS)
    drawn = (seabed.draw_scene(labels[n % 3], np.random.default_rng([7, n])) for n in range(count))
    return [(Image.fromarray(pixels), box) for pixels, box in drawn]


def swarm(options: argparse.Namespace) -> Iterator[Row]:
    for particles, axes, iterations in ((40, 30, 2000), (200, 7, 500))[: options.sizes]:
        flock, high = Swarm(particles=particles, iterations=iterations), np.full(axes, 5.12)
        jobs = {
            OURS: lambda flock=flock, high=high: flock.minimise(
                _rastrigin, -high, high
            ).value.item(),
            "pyswarms": _pyswarms(flock, lambda x: _rastrigin(x, np), -high, high),
        }
        work = f"Swarm, Rastrigin, {particles} particles in {axes}-D"
        yield from race(work, jobs, items=1, item="search", at_least=10)

    pictures, boxes = zip(*_scenes(100), strict=True)
    scenes = [np.asarray(one.resize((192, 192)).convert("RGB"), np.float32) for one in pictures]
    maps = np.stack([cues.measure(scene, np.float32([1, 2.5])).maps for scene in scenes])
    targets, fitness = np.float32(boxes)[:, None], fitting.soft_miss(1)
    low, high = (
        np.r_[np.full(maps.shape[-1], end), fitting.SHAPE[row]] for end, row in ((0, 1), (1, 2))
    )
    tried = np.random.default_rng(0).uniform(low, high, (8, len(low))).astype(np.float32)
    gap = np.abs(soft_miss_in_numpy(tried, maps, targets) - fitness(tried, maps, targets)).max()
    work, flock = "Swarm, the detector's fitness on 100 scenes", Swarm(particles=32, iterations=20)
    yield Row(work, "difference from NumPy's fitness", float(gap), at_most=1e-4)
    on_device = jax.device_put((maps, targets))
    jobs = {
        OURS: lambda: flock.minimise(fitness, low, high, *on_device).value.item(),
        "pyswarms": _pyswarms(flock, lambda x: soft_miss_in_numpy(x, maps, targets), low, high),
    }
    yield from race(work, jobs, items=1, item="search", rounds=5, at_least=10)


def detector(_: argparse.Namespace) -> Iterator[Row]:
    """On as many simulated scenes as SCTD has, with the recipe for real data."""
    settings = {"data.seabed.scenes": "500", "data.fractions": "0.8,0.1,0.1", "train.epochs": "100"}
    config = uatr_jax.load_config("configs/pso_detector.py", settings | {"model.compare": "False"})
    with tempfile.TemporaryDirectory() as scratch:
        result = uatr_jax.train_and_evaluate(config, Path(scratch, "run"))
        yield Row(
            "Detector, 400 training scenes", "fitting", result["fit_seconds"], "s", at_most=120
        )
        model = uatr_jax.load(Path(scratch, "run"))
        for side, most in ((500, 50), (1700, None)):
            path = Path(scratch, f"{side}.jpg")
            grey = _scenes(1)[0][0].resize((side, side))
            Image.merge("RGB", [grey.point(lambda v, k=k: v // k) for k in (1, 2, 4)]).save(path)
            [row] = race(
                "",
                {OURS: lambda path=path: model.predict(path, tile="whole")},
                items=1,
                item="image",
            )
            yield Row(
                f"Detector, one {side}x{side} JPEG",
                "predict, from the file",
                row.value,
                "ms",
                at_most=most,
            )


def near_copies(options: argparse.Namespace) -> Iterator[Row]:
    """From signatures: half of them unrelated, and half the frames of one fixed sensor."""
    for count in (50_000, 4_000)[: options.sizes]:
        rng = np.random.default_rng(0)
        signatures = rng.normal(0, 20, (count, flips.SIDE, flips.SIDE))
        rings = rng.normal(0, 20, (count, turns.RINGS, turns.ANGLES))
        for own in (signatures, rings):
            own[1::2] = own[0] + own[1::2] / 3
        owners, class_sizes = np.arange(count), np.full(count, count)
        start = time.perf_counter()
        found = copies.group_copies(
            signatures.astype(np.int8), owners, class_sizes, rings.astype(np.int8)
        )
        yield Row(f"Copies among {count:,} images", "search", time.perf_counter() - start, "s")
        yield Row(
            f"Copies among {count:,} images",
            "largest group",
            np.bincount(found.groups).max(),
            at_most=400,
        )
