"""What is kept of each recording to find its copies and its other pieces.

All but its two ends is taken from the sound below 1 kHz, which every rate and codec keeps, and
none of it depends on gain.
"""

import base64
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import soxr
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

from uatr_jax.duplicates.neighbours import Codes
from uatr_jax.io import audio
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
_STRETCH = 120 * RATE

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


def _stretches(blocks: Iterable[Samples], sample_rate: int) -> Iterator[Samples]:
    """The sound at `RATE`, some minutes at a time, so that memory does not grow with its length."""
    resampler = soxr.ResampleStream(sample_rate, RATE, 1, "float32", "HQ")
    held, offset = np.empty(0, np.float32), None
    for block in blocks:
        if len(held) > _STRETCH:
            yield held
            held = held[:0]
        offset = block.mean() if offset is None else offset  # A resampler rings at one.
        held = np.concatenate([held, resampler.resample_chunk(block - offset)])
    yield np.concatenate([held, resampler.resample_chunk(held[:0], last=True)])


def take(blocks: Iterable[Samples], sample_rate: int) -> str:
    """The print of a sound, as text."""
    first = last = np.empty(0, np.float32)

    def noting_ends() -> Iterator[Samples]:
        nonlocal first, last
        for block in blocks:
            first = np.concatenate([first, block[:EDGE]])[:EDGE]
            last = np.concatenate([last, block[-MODELLED:]])[-MODELLED:]
            yield block

    record, window = np.zeros((), PRINT), RATE // BIN_HZ
    power, landmarks = np.zeros(window // 2 + 1), []
    for stretch in _stretches(noting_ends(), sample_rate):
        padded = np.pad(stretch, (0, max(window - len(stretch), 0)))
        spectra = _spectra(sliding_window_view(padded, window)[:: window // 2])
        power += np.square(spectra, dtype=np.float64).sum(0)
        record["windows"] += len(spectra)
        landmarks.append(_landmarks(padded))
    record["sample_rate"], record["landmarks"] = sample_rate, sum(map(len, landmarks))
    _describe_spectrum(power, record)
    _describe_ends(first, last, record)
    return base64.b64encode(record.tobytes() + np.vstack(landmarks).tobytes()).decode()


def of_file(path: Path, sample_rate: int, channel: int | None, literal: bool = False) -> str:
    """`sample_rate` is the file's own."""
    with audio.open_sound(path, sample_rate, channel, literal=literal) as sound:
        return take(sound.blocks, sample_rate)


def decode(texts: Sequence[str]) -> tuple[np.ndarray, Codes]:
    """A `PRINT` record for each text, and all their landmarks in the same order."""
    raw = [base64.b64decode(text) for text in texts]
    records = np.frombuffer(b"".join(one[: PRINT.itemsize] for one in raw), PRINT)
    landmarks = np.frombuffer(b"".join(one[PRINT.itemsize :] for one in raw), np.uint8)
    return records, landmarks.reshape(-1, BINS // 8)
