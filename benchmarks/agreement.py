"""How far the front ends are from librosa, computed as training computes them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import audio, references
from benchmarks.measure import Row
from benchmarks.tasks import Alone
from uatr_jax import frontends
from uatr_jax.data.features import Features, layout_of
from uatr_jax.training import parallel


def _features(name: str, waves: np.ndarray) -> np.ndarray:
    frontend = frontends.build(name)
    layout = layout_of(frontend, waves.shape[1:], "float32", parallel.by_example())
    table = Features(waves.__getitem__, len(waves), frontend, layout)
    return np.asarray(frontend.resize(table.take(np.arange(len(waves)))))


def cm3f(waves: np.ndarray) -> Iterator[Row]:
    errors = np.abs(_features("cm3f", waves) - references.cm3f(waves))
    (cqt, mfcc, fbank), work = np.moveaxis(errors, -1, 0), "CM3F less librosa's"
    yield Row(work, "log-mel, largest", fbank.max(), "dB", at_most=0.01)
    yield Row(work, "MFCC, largest", mfcc.max(), at_most=0.01)
    yield Row(work, "CQT, median", np.median(cqt), "dB", at_most=0.2)
    yield Row(work, "CQT, 95th percentile", np.percentile(cqt, 95), "dB", at_most=1.2)
    yield Row(work, "CQT, largest", cqt.max(), "dB")


def fefm(waves: np.ndarray) -> Iterator[Row]:
    errors, work = np.abs(_features("fefm", waves) - references.fefm(waves)), "FEFM less librosa's"
    # A map's deepest null sets its range, so a small change there moves many pixels by one shade.
    yield Row(work, "pixels of another shade", 100 * np.mean(errors > 0.01), "%")
    yield Row(work, "mean, on a scale of 255", errors.mean(), at_most=0.5)


def vector(waves: np.ndarray) -> Iterator[Row]:
    expected = [references.vector_parts(wave) for wave in waves]
    actual = np.split(_features("fused_vector", waves), [128, 168, 180, 186], axis=1)
    for name, part in zip(expected[0], actual, strict=True):
        error = np.abs(part - [parts[name] for parts in expected]).max()
        bound = 0.1 if name == "contrast" else 0.01
        yield Row("192-value vector less librosa's", f"{name}, largest", error, at_most=bound)


def on_the_device(_: Alone, recordings: Path | None, tiny: bool) -> Iterator[Row]:
    clips = 1 if tiny else 8
    yield from cm3f(audio.clips(recordings, clips, 5))
    yield from fefm(audio.clips(recordings, clips, 5))
    yield from vector(audio.clips(recordings, clips, 3))
