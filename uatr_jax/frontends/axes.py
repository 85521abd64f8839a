"""What the axes of a front end's features stand for, so that pictures are in hertz and seconds."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from uatr_jax.frontends import clap
from uatr_jax.frontends.base import AudioFrontEnd, FrontEnd
from uatr_jax.frontends.mel import MelBank
from uatr_jax.frontends.narrowband import DEMON, LOFAR
from uatr_jax.frontends.spectrograms import CQT, MelSpectrogram, Spectrogram
from uatr_jax.frontends.vectors import Vector

FREQUENCY, TIME, COEFFICIENT = "Frequency (Hz)", "Time (s)", "Coefficient"


class Axis(NamedTuple):
    label: str
    centres: Float[np.ndarray, " cells"]
    """The value at the middle of each cell, rising."""

    @classmethod
    def counting(cls, label: str, cells: int) -> "Axis":
        return cls(label, np.arange(cells))


def _mel_centres(bank: MelBank) -> np.ndarray:
    """As `librosa.mel_frequencies`, which takes longer to import than a report takes to draw."""
    hz = np.geomspace(1, bank.sample_rate, 4096) - 1
    if bank.htk:
        mels = np.log1p(hz / 700)
    else:  # Slaney's scale is linear up to 1 kHz.
        mels = np.where(hz < 1000, 0.015 * hz, 15 + 27 * np.log(hz / 1000 + 1e-9) / np.log(6.4))
    low, high = np.interp([bank.fmin, bank.top_hz], hz, mels)
    return np.interp(np.linspace(low, high, bank.bands + 2)[1:-1], mels, hz)


def _of_bins(frontend: FrontEnd | None, name: str, bins: int) -> Axis | None:
    if (own := getattr(frontend, "bin_hz", None)) is not None:
        return Axis(FREQUENCY, np.asarray(own, float))
    if isinstance(frontend, Spectrogram) and "MFCC" in name:
        return Axis.counting(COEFFICIENT, bins)
    if isinstance(frontend, CQT) and name.startswith("CQT"):
        octaves = np.arange(frontend.n_bins) / frontend.bins_per_octave
        return Axis(FREQUENCY, frontend.fmin * 2**octaves)
    if isinstance(frontend, MelSpectrogram) and name.startswith("FBank"):
        return Axis(FREQUENCY, _mel_centres(frontend._bank))
    if isinstance(frontend, clap.CLAPMel):
        return Axis(FREQUENCY, _mel_centres(clap.BANK))
    if isinstance(frontend, LOFAR):
        return Axis(FREQUENCY, np.arange(1, bins + 1) * frontend.sample_rate / frontend.n_fft)
    if isinstance(frontend, DEMON):
        return Axis("Modulation (Hz)", np.arange(1, bins + 1) / frontend.window_s)
    return None


def of_bins(frontend: FrontEnd | None, channel_name: str, bins: int) -> Axis:
    """The upright axis of one channel of `[bins, frames, channels]`.

    A front end of the user's own may have `bin_hz`, the frequency of each bin. Otherwise, and
    without a front end, the bins are counted.
    """
    axis = _of_bins(frontend, channel_name, bins)
    fits = axis and axis.centres.shape == (bins,) and (np.diff(axis.centres) > 0).all()
    return axis if axis and fits else Axis.counting("Bin", bins)


def of_frames(frontend: FrontEnd | None, samples: int, frames: int) -> Axis:
    """The time axis of the maps of a clip of so many `samples`."""
    if not isinstance(frontend, AudioFrontEnd):
        return Axis.counting("Frame", frames)
    if isinstance(frontend, clap.CLAPMel):
        is_filled = samples < clap.SECONDS * clap.RATE
        label = "Time (s), with the clip repeated" if is_filled else TIME
        return Axis(label, np.linspace(0, clap.SECONDS, frames))
    hop = getattr(frontend, "hop_length", None)
    if hop and frames == 1 + samples // hop:
        return Axis(TIME, np.arange(frames) * hop / frontend.sample_rate)
    return Axis(TIME, np.linspace(0, samples / frontend.sample_rate, frames))


def of_vector(frontend: FrontEnd | None, values: int) -> Axis:
    """The one axis of a vector, or the first of a sequence."""
    if isinstance(frontend, AudioFrontEnd) and frontend.domain == "waveform":
        return Axis(TIME, np.arange(values) / frontend.sample_rate)
    if not isinstance(frontend, Vector):
        return Axis.counting("Position", values)
    if frontend.parts == ("mel",) and values == frontend._bank.bands:
        return Axis(FREQUENCY, _mel_centres(frontend._bank))
    return Axis.counting(f"Position ({', '.join(frontend.parts)})", values)
