"""The front ends as librosa computes them: the peer for speed, and the truth for precision."""

import warnings

import librosa
import numpy as np


def cm3f(waves: np.ndarray) -> np.ndarray:
    """Batched wherever librosa allows; decibels go clip by clip, or the loudest sets all floors."""
    with warnings.catch_warnings(action="ignore"):  # The lowest filters are longer than a clip.
        magnitudes = np.abs(librosa.cqt(waves, fmin=1, n_bins=128, tuning=0))
    cqt = np.stack([librosa.amplitude_to_db(clip) for clip in magnitudes])
    fbank = np.stack(
        [librosa.power_to_db(clip) for clip in librosa.feature.melspectrogram(y=waves)]
    )
    return np.stack([cqt, librosa.feature.mfcc(S=fbank, n_mfcc=128), fbank], axis=-1)
