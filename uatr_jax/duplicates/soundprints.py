"""What is kept of each recording to find its copies and its other pieces.

All but its two ends is taken from the sound below 1 kHz, which every rate and codec keeps, and
none of it depends on gain.
"""

import base64
from collections.abc import Iterable, Sequence

import numpy as np
import soxr
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

from uatr_jax.duplicates.neighbours import Codes
from uatr_jax.io.audio import Samples

RATE = 2048
# Spectra have bins of 2 Hz, from 8 to 904 Hz.
BIN_HZ, FIRST_BIN, BINS, BANDS = 2, 4, 448, 28
# Lines are measured above the median of this many bins, and stored in steps of a twentieth of a dB.
FLOOR_BINS, HIGHEST_LINE_DB, STEPS_A_DB = 31, 6, 20
# A line this far above the floor is a tone, and its skirts reach this many bins to either side.
TONE_DB, SKIRT_BINS = 15, 8
# Samples kept of each end, and those from which the last ones' autocorrelation is taken.
EDGE, MODELLED = 32, 8192
_STRETCH, _WINDOW = 120 * RATE, RATE // BIN_HZ

PRINT = np.dtype(
    [
        ("sample_rate", "<i4"),
        ("windows", "<i4"),  # How many the long-term spectrum is the mean of.
        ("landmarks", "<i4"),
        ("tone_hz", "<f4"),  # Of the strongest line, or NaN if that is no tone.
        ("lines", "i1", BINS),  # Without that tone, which two ships may share by chance.
        ("shape_db", "<f2", BANDS),
        ("autocorrelation", "<f8", 2 * EDGE),
        ("offset", "<f8"),
        ("head", "<f4", EDGE),
        ("tail", "<f4", EDGE),
    ]
)


def _spectra(windows: Float[np.ndarray, "n samples"]) -> Float[np.ndarray, "n bins"]:
    taper = np.hanning(windows.shape[1]).astype(np.float32)
    return np.abs(fft.rfft((windows - windows.mean(1, keepdims=True)) * taper))


def _landmarks(sound: Samples) -> Codes:
    """The ups and downs of the spectrum around each moment that is the loudest of its second.

    A copy has the same moments wherever it was trimmed, and the fine detail of noise is its own.
    """
    loudness = ndimage.gaussian_filter1d(np.square(np.diff(sound, prepend=sound[0])), 8)
    if (margin := RATE // 4) < len(sound) // 3:  # A cut end would make moments of its own.
        loudness[:margin] = loudness[-margin:] = 0
    peaks = (loudness == ndimage.maximum_filter1d(loudness, RATE)) & (loudness > 0)
    moments = np.flatnonzero(peaks)
    moments = moments[np.diff(moments, prepend=-RATE) > RATE // 4]  # A steady tone has many ties.
    windows = sliding_window_view(np.pad(sound, RATE // 2), RATE)[moments]
    levels = _spectra(windows)[:, BIN_HZ * FIRST_BIN :: BIN_HZ][:, : BINS + 1]
    rises = np.diff(levels) > 0
    # Noise changes direction at two bins in three. A click's smooth spectrum tells nothing.
    return np.packbits(rises[np.diff(rises).mean(1) > 0.5], axis=1)


def _describe_spectrum(power: Float[np.ndarray, " bins"], record: np.ndarray) -> None:
    levels = 10 * np.log10(power[FIRST_BIN : FIRST_BIN + BINS] + 1e-30)
    bands = levels.reshape(BANDS, -1).mean(1)
    record["shape_db"] = bands - bands.mean()
    lines = levels - ndimage.median_filter(levels, FLOOR_BINS, mode="nearest")
    # The lowest bins hold the mooring's and the flow's own peaks, which are no ship's.
    record["tone_hz"], peak = np.nan, SKIRT_BINS + lines[SKIRT_BINS:-1].argmax()
    if lines[peak] > TONE_DB:
        below, top, above = levels[peak - 1 : peak + 2]
        between = (above - below) / max(2 * (2 * top - below - above), 1e-6)  # A parabola's top.
        record["tone_hz"] = BIN_HZ * (FIRST_BIN + peak + np.clip(between, -1, 1))
        lines[peak - SKIRT_BINS : peak + SKIRT_BINS + 1] = 0
    record["lines"] = (STEPS_A_DB * lines.clip(-HIGHEST_LINE_DB, HIGHEST_LINE_DB)).round()


def _describe_ends(first: Samples, last: Samples, record: np.ndarray) -> None:
    if len(last) < 8 * EDGE:
        return
    record["head"], record["tail"] = first[:EDGE], last[-EDGE:]
    record["offset"], taper = last.mean(dtype=np.float64), np.hanning(len(last))
    power = np.abs(fft.rfft((last - record["offset"]) * taper, 2 * MODELLED)) ** 2
    record["autocorrelation"] = fft.irfft(power)[: 2 * EDGE] / np.square(taper).sum()


class Listener:
    """Takes the print of a sound, block by block. Its memory does not grow with the sound."""

    def __init__(self, sample_rate: int) -> None:
        self._record = np.zeros((), PRINT)
        self._record["sample_rate"] = sample_rate
        self._resampler = soxr.ResampleStream(sample_rate, RATE, 1, "float32", "HQ")
        self._offset: np.float32 | None = None
        self._first = self._last = np.empty(0, np.float32)
        self._stretch: list[Samples] = []
        self._power = np.zeros(_WINDOW // 2 + 1)
        self._landmarks: list[Codes] = []

    def add(self, block: Samples) -> None:
        self._first = np.concatenate([self._first, block[:EDGE]])[:EDGE]
        self._last = np.concatenate([self._last, block[-MODELLED:]])[-MODELLED:]
        if sum(map(len, self._stretch)) > _STRETCH:
            self._end_stretch()
        if self._offset is None:  # A resampler rings at one.
            self._offset = block.mean()
        self._stretch.append(self._resampler.resample_chunk(block - self._offset))

    def _end_stretch(self) -> None:
        stretch, self._stretch = np.concatenate(self._stretch), []
        padded = np.pad(stretch, (0, max(_WINDOW - len(stretch), 0)))
        spectra = _spectra(sliding_window_view(padded, _WINDOW)[:: _WINDOW // 2])
        self._power += np.square(spectra, dtype=np.float64).sum(0)
        self._record["windows"] += len(spectra)
        self._landmarks.append(_landmarks(padded))

    def finish(self) -> str:
        """The print, as text."""
        self._stretch.append(self._resampler.resample_chunk(np.empty(0, np.float32), last=True))
        self._end_stretch()
        record, landmarks = self._record, np.vstack(self._landmarks)
        record["landmarks"] = len(landmarks)
        _describe_spectrum(self._power, record)
        _describe_ends(self._first, self._last, record)
        return base64.b64encode(record.tobytes() + landmarks.tobytes()).decode()


def take(blocks: Iterable[Samples], sample_rate: int) -> str:
    """The print of a sound, as text."""
    listener = Listener(sample_rate)
    for block in blocks:
        listener.add(block)
    return listener.finish()


def decode(texts: Sequence[str]) -> tuple[np.ndarray, Codes]:
    """A `PRINT` record for each text, and all their landmarks in the same order."""
    raw = [base64.b64decode(text) for text in texts]
    records = np.frombuffer(b"".join(one[: PRINT.itemsize] for one in raw), PRINT)
    landmarks = np.frombuffer(b"".join(one[PRINT.itemsize :] for one in raw), np.uint8)
    return records, landmarks.reshape(-1, BINS // 8)
