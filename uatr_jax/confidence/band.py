"""Tells a recording that lacks the frequencies that a model was trained on."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

# Thirds of an octave, down from the top of the band.
BANDS, FRAME = 15, 2048
# A band is missing if it is this far below its weakest in training.
MISSING_DB = 15.0
_TAPER = np.kaiser(FRAME, 14)


def _edges(top_hz: float) -> np.ndarray:
    return 0.9 * top_hz * 2 ** (np.arange(-BANDS, 1) / 3)  # Resamplers fade the last tenth.


def _levels(clip: Float[np.ndarray, " samples"], rate: int, top_hz: float) -> np.ndarray:
    """In dB above the mean of the lowest three bands, so that gain does not matter."""
    frames = np.resize(clip, (max(len(clip) // FRAME, 1), FRAME)) * _TAPER
    power = np.square(np.abs(np.fft.rfft(frames))).mean(0)
    starts = np.round(_edges(top_hz) * FRAME / rate).astype(int)
    levels = 10 * np.log10(np.add.reduceat(power, starts)[:-1] + 1e-30)
    return levels - levels[:3].mean()


class Band(NamedTuple):
    top_hz: np.ndarray
    weakest_db: Float[np.ndarray, " bands"] = np.full(BANDS, -np.inf)

    def lack(self, clip: Float[np.ndarray, " samples"], rate: int, file_rate: int) -> str | None:
        """Says what is missing, given a clip at the model's `rate` and its file's own rate."""
        needed = f"the model was trained on sound up to {self.top_hz:,.0f} Hz"
        if file_rate / 2 < 0.95 * self.top_hz:
            return f"at {file_rate:,} Hz it has nothing above {file_rate // 2:,} Hz; {needed}"
        missing = _levels(clip, rate, float(self.top_hz)) < self.weakest_db - MISSING_DB
        if not missing[-1]:
            return None
        lowest = _edges(float(self.top_hz))[np.flatnonzero(~missing).max(initial=-1) + 1]
        return f"it has almost nothing above {lowest:,.0f} Hz; {needed}"


def fit(clips: Float[np.ndarray, "n samples"], rate: int, top_hz: float) -> Band:
    return Band(np.asarray(top_hz), np.min([_levels(clip, rate, top_hz) for clip in clips], axis=0))
