"""Sound as a hydrophone with another frequency response would have recorded it."""

import functools
from collections.abc import Callable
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


@functools.lru_cache(1)
def _gains(sample_rate: int, samples: int) -> np.ndarray:
    hertz = np.linspace(0, sample_rate / 2, samples, endpoint=False)
    return np.array([response(hertz) for response in RESPONSES.values()], np.float32)


def rows_through_responses(rows: np.ndarray) -> np.ndarray:
    """`[rows, responses]`: the numbers under which `with_responses` gives these clips."""
    return rows[:, None] * len(RESPONSES) + np.arange(len(RESPONSES))


def with_responses(read: Reader, sample_rate: int) -> Reader:
    """Each clip through each of `RESPONSES`, which share its reading and its spectrum.

    A clip keeps its RMS level, so that only the shape of its spectrum changes.
    """

    def filtered(numbers: np.ndarray) -> np.ndarray:
        rows, responses = np.divmod(numbers, len(RESPONSES))
        distinct, places = np.unique(rows, return_inverse=True)
        # Cosines mirror the clip at its ends, where an FFT would join them with a click.
        recorded = scipy.fft.dct(read(distinct), norm="ortho", workers=WORKERS)
        gains, spectra = _gains(sample_rate, recorded.shape[1]), recorded[places]
        for spectrum, response in zip(spectra, responses, strict=True):
            before = np.linalg.norm(spectrum)
            spectrum *= gains[response]
            spectrum *= before / (np.linalg.norm(spectrum) or 1)
        return scipy.fft.idct(spectra, norm="ortho", overwrite_x=True, workers=WORKERS)

    return filtered
