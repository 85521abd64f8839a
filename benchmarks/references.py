"""The front ends as librosa computes them: the peer for speed, and the truth for precision."""

import warnings

import librosa
import numpy as np


def _cqt_and_fbank(waves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Batched wherever librosa allows; decibels go clip by clip, or the loudest sets all floors."""
    with warnings.catch_warnings(action="ignore"):  # The lowest filters are longer than a clip.
        magnitudes = np.abs(librosa.cqt(waves, fmin=1, n_bins=128, tuning=0))
    cqt = [librosa.amplitude_to_db(clip) for clip in magnitudes]
    fbank = [librosa.power_to_db(clip) for clip in librosa.feature.melspectrogram(y=waves)]
    return np.stack(cqt), np.stack(fbank)


def cm3f(waves: np.ndarray) -> np.ndarray:
    cqt, fbank = _cqt_and_fbank(waves)
    return np.stack([cqt, librosa.feature.mfcc(S=fbank, n_mfcc=128), fbank], axis=-1)


def fefm(waves: np.ndarray) -> np.ndarray:
    """Coloured by a NumPy look-up before it is enlarged, which is the quicker order."""
    import matplotlib  # The peers that are timed as whole processes need none of it.

    cqt, fbank = _cqt_and_fbank(waves)
    mfcc = librosa.feature.mfcc(S=fbank, n_mfcc=128)
    maps = np.stack([cqt, *(librosa.feature.delta(mfcc, order=n) for n in (1, 2))], axis=1)
    low, span = maps.min((2, 3), keepdims=True), np.ptp(maps, (2, 3), keepdims=True)
    shades = np.minimum(256 * (maps - low) / span, 255).astype(np.uint8)
    table = matplotlib.colormaps["magma"](np.arange(256), bytes=True)[:, :3].mean(1, np.float32)
    small = np.ascontiguousarray(np.moveaxis(table[shades], 1, -1))
    rows, columns = (
        ((np.arange(pixels) + 0.5) * cells / pixels).astype(int)
        for pixels, cells in zip((480, 640), small.shape[1:3], strict=True)
    )
    return small.take(columns, axis=2).take(rows, axis=1)


def vector_parts(wave: np.ndarray) -> dict[str, np.ndarray]:
    """Of one clip, sharing one STFT. Also takes a batch, but then its clips share a dB floor."""
    magnitudes = np.abs(librosa.stft(wave))
    mel = librosa.power_to_db(librosa.feature.melspectrogram(S=magnitudes**2))
    with warnings.catch_warnings(action="ignore"):
        tonnetz = librosa.feature.tonnetz(y=wave, tuning=0)
    parts = {
        "mel": mel,
        "MFCC": librosa.feature.mfcc(S=mel, n_mfcc=40),
        "chroma": librosa.feature.chroma_stft(S=magnitudes**2, tuning=0),
        "contrast": librosa.feature.spectral_contrast(S=magnitudes, n_bands=5),
        "tonnetz": tonnetz,
    }
    return {name: frames.mean(-1) for name, frames in parts.items()}
