"""Sound as a hydrophone with another frequency response would have recorded it."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.fft

from uatr_jax.data.noise import Reader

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
    "1 dB less an octave": functools.partial(tilt, -1),
    "3 dB less an octave": functools.partial(tilt, -3),
    "a 20 Hz high-pass": functools.partial(high_pass, 20),
}


def with_response(read: Reader, response: Response, sample_rate: int) -> Reader:
    """Each clip keeps its RMS level, so that only the shape of its spectrum changes."""

    def filtered(rows: np.ndarray) -> np.ndarray:
        # Cosines mirror the clip at its ends, where an FFT would join them with a click.
        spectra = scipy.fft.dct(read(rows), norm="ortho")
        hertz = np.linspace(0, sample_rate / 2, spectra.shape[1], endpoint=False)
        before = np.linalg.norm(spectra, axis=1, keepdims=True)
        spectra *= response(hertz).astype(spectra.dtype)
        after = np.linalg.norm(spectra, axis=1, keepdims=True)
        spectra *= before / np.where(after > 0, after, 1)
        return scipy.fft.idct(spectra, norm="ortho", overwrite_x=True)

    return filtered
