"""Sound as a hydrophone with another frequency response would have recorded it."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import scipy.fft

from uatr_jax.data.noise import Reader
from uatr_jax.process.threads import WORKERS

Response = Callable[[np.ndarray], np.ndarray]
"""The gain in amplitude at each frequency in hertz."""


def tilt(db_an_octave: Any, hertz: np.ndarray) -> Any:
    """A slope that starts at 1 Hz, the lowest that a front end sees by default."""
    return 10 ** (db_an_octave * np.log2(np.maximum(hertz, 1)) / 20)


def high_pass(corner_hz: float, hertz: np.ndarray) -> np.ndarray:
    """That of a fourth-order Butterworth filter."""
    ratio = (hertz / corner_hz) ** 4
    return ratio / np.hypot(1, ratio)


RESPONSES: dict[str, Response] = {
    "3 dB less an octave": functools.partial(tilt, -3),
    "3 dB more an octave": functools.partial(tilt, 3),
    "a 20 Hz high-pass": functools.partial(high_pass, 20),
}


def random_response(seed: int, hertz: np.ndarray) -> np.ndarray:
    """A tilt of up to 3 dB an octave, bends of a few dB, and a roll-off at each end."""
    rng, orders = np.random.default_rng(seed), np.arange(1, 6)
    octaves = np.log2(np.maximum(hertz, 8) / 8)
    bends = np.cos(np.pi * np.outer(octaves / octaves.max(), orders))
    decibels = rng.uniform(-3, 3) * octaves + bends @ rng.normal(0, 4 / orders)
    lowest_hz, highest_hz = 2 ** rng.uniform(0, 6), hertz[-1] * 2 ** rng.uniform(-1, 2)
    low_pass = 1 / np.hypot(1, (hertz / highest_hz) ** 4)
    return 10 ** (decibels / 20) * high_pass(lowest_hz, hertz) * low_pass


def _hertz(sample_rate: int, samples: int) -> np.ndarray:
    """Of each cosine in a clip's spectrum."""
    return np.linspace(0, sample_rate / 2, samples, endpoint=False)


@functools.lru_cache(1)
def _gains(sample_rate: int, samples: int) -> np.ndarray:
    hertz = _hertz(sample_rate, samples)
    return np.array([response(hertz) for response in RESPONSES.values()], np.float32)


def _spectra(clips: np.ndarray) -> np.ndarray:
    """Cosines mirror a clip at its ends, where an FFT would join them with a click."""
    return scipy.fft.dct(clips, norm="ortho", workers=WORKERS)


def _filtered(spectra: np.ndarray, gains: Iterable[np.ndarray]) -> np.ndarray:
    """Each clip keeps its RMS level, so that only the shape of its spectrum changes."""
    for spectrum, gain in zip(spectra, gains, strict=True):
        before = np.linalg.norm(spectrum)
        spectrum *= gain
        spectrum *= before / (np.linalg.norm(spectrum) or 1)
    return scipy.fft.idct(spectra, norm="ortho", overwrite_x=True, workers=WORKERS)


def rows_through_responses(rows: np.ndarray) -> np.ndarray:
    """`[rows, responses]`: the numbers under which `with_responses` gives these clips."""
    return rows[:, None] * len(RESPONSES) + np.arange(len(RESPONSES))


def with_responses(read: Reader, sample_rate: int) -> Reader:
    """Each clip through each of `RESPONSES`, which share its reading and its spectrum."""

    def filtered(numbers: np.ndarray) -> np.ndarray:
        rows, responses = np.divmod(numbers, len(RESPONSES))
        distinct, places = np.unique(rows, return_inverse=True)
        spectra = _spectra(read(distinct))[places]
        gains = _gains(sample_rate, spectra.shape[1])
        return _filtered(spectra, (gains[response] for response in responses))

    return filtered


def with_random_responses(read: Reader, sample_rate: int) -> Reader:
    """Each clip through a response of its own, which its row decides."""

    def filtered(rows: np.ndarray) -> np.ndarray:
        spectra = _spectra(read(rows))
        hertz = _hertz(sample_rate, spectra.shape[1])
        return _filtered(spectra, (random_response(row, hertz) for row in rows))

    return filtered
