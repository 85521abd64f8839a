"""How fast features that fit no device reach it, at DeepShip's size."""

import argparse
import time
from collections.abc import Iterator

import jax
import numpy as np

from benchmarks import audio
from benchmarks.measure import Row, extra_gigabytes
from benchmarks.papers import DEEPSHIP_CLIPS, Paper
from uatr_jax.data.features import Features, in_rows_of, layout_of
from uatr_jax.training import parallel

# As a GPU takes BAHTNet's features, and as a CPU does.
CASES = (("float16", "host", 24), ("float16", "file", 24), ("float32", "file", 1))
# A CPU also holds what a GPU would: up to seven queued calls of 128 MB, packed and unpacked.
IN_FLIGHT_GB = 2


def _feed(clips: np.ndarray, precision: str, place: str, steps_a_call: int) -> Iterator[Row]:
    paper, reads = Paper.named("bahtnet"), []
    layout = layout_of(paper.frontend, paper.inputs, precision, parallel.by_example())
    gigabytes = DEEPSHIP_CLIPS * layout.row_bytes / 1e9
    work = f"{DEEPSHIP_CLIPS:,} clips, {gigabytes:.1f} GB of CM3F, kept in the {place}"

    def read(rows: np.ndarray) -> np.ndarray:
        reads.append(len(rows))
        return clips[rows % len(clips)]

    rates = []

    def compute_and_feed() -> None:
        features = Features(read, DEEPSHIP_CLIPS, paper.frontend, layout, place)
        reads.clear()
        for epoch in range(3):
            order = np.random.default_rng(epoch).permutation(DEEPSHIP_CLIPS)
            batch_size = paper.settings.train.batch_size
            calls = in_rows_of(order, steps_a_call * batch_size).reshape(
                -1, steps_a_call, batch_size
            )
            start = time.perf_counter()
            for batches in features.batches(list(calls)):
                jax.block_until_ready(batches)
            rates.append(DEEPSHIP_CLIPS / (time.perf_counter() - start))

    extra = extra_gigabytes(compute_and_feed)
    yield Row(work, "examples a second, first epoch", rates[0])
    yield Row(work, "slower of the next two", min(rates[1:]), at_least=10_000)
    yield Row(work, "clips read again in three epochs", sum(reads), at_most=0)
    kept = gigabytes if place == "host" else 0
    yield Row(work, "host memory added", extra, "GB", at_most=kept + IN_FLIGHT_GB)


def feeding(options: argparse.Namespace) -> Iterator[Row]:
    clips = audio.clips(options.recordings, 64, 5)
    for case in CASES:
        yield from _feed(clips, *case)
