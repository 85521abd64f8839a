"""Front ends beside librosa and nnAudio, from host waveforms to finished features."""

import argparse
import warnings
from collections.abc import Callable, Iterator

import jax
import librosa
import numpy as np
import scipy.fft
import torch
from nnAudio.features import CQT2010v2

from benchmarks import agreement, audio, references
from benchmarks.measure import OURS, Row, race
from uatr_jax import frontends


def _nnaudio_cm3f() -> Callable[[np.ndarray], object]:
    """nnAudio's CQT and torch's FFT, which beats nnAudio's own mel layer.

    nnAudio cannot halve a hop of 512 ten times, so it is spared the eight lowest bins.
    """
    device = "cuda" if torch.cuda.is_available() else "cpu"
    cqt = CQT2010v2(fmin=2 ** (8 / 12), n_bins=120, pad_mode="constant", verbose=False).to(device)
    window = torch.hann_window(2048, device=device)
    mel = torch.tensor(librosa.filters.mel(sr=audio.SAMPLE_RATE, n_fft=2048), device=device)
    dct = torch.tensor(
        scipy.fft.dct(np.eye(128, dtype=np.float32), axis=0, norm="ortho"), device=device
    )

    def decibels(power: torch.Tensor) -> torch.Tensor:
        levels = 10 * power.clamp(min=1e-10).log10()
        return levels.maximum(levels.amax((1, 2), keepdim=True) - 80)

    @torch.inference_mode()
    def transform(waves: np.ndarray) -> object:
        batch = torch.from_numpy(waves).to(device)
        spectrum = torch.stft(
            batch, 2048, 512, window=window, pad_mode="constant", return_complex=True
        )
        fbank = decibels(mel @ (spectrum.real**2 + spectrum.imag**2))
        with warnings.catch_warnings(action="ignore"):
            features = torch.cat([decibels(cqt(batch) ** 2), dct @ fbank, fbank], dim=1)
        return features[0, 0, 0].item()  # Waits for the device.

    return transform


def cm3f(options: argparse.Namespace) -> Iterator[Row]:
    ours, nnaudio = frontends.build("cm3f"), _nnaudio_cm3f()
    for count, seconds in ((16, 5), (128, 5), (6, 17)):
        waves = audio.clips(options.recordings, count, seconds)
        jobs = {
            OURS: lambda waves=waves: jax.block_until_ready(ours(waves)),
            "batched librosa": lambda waves=waves: references.cm3f(waves),
            "nnAudio + torch": lambda waves=waves: nnaudio(waves),
        }
        yield from race(
            f"CM3F, {count} clips of {seconds} s", jobs, items=count, item="clip", at_least=8
        )

    yield from agreement.cm3f(audio.clips(options.recordings, 32, 5))


def fefm(options: argparse.Namespace) -> Iterator[Row]:
    ours = frontends.build("fefm")
    for count, seconds in ((32, 5), (7, 11)):
        waves = audio.clips(options.recordings, count, seconds)
        jobs = {
            OURS: lambda waves=waves: jax.block_until_ready(ours(waves)),
            "batched librosa + NumPy colour map": lambda waves=waves: references.fefm(waves),
        }
        work = f"FEFM at 640x480, {count} clips of {seconds} s"
        yield from race(work, jobs, items=count, item="clip", at_least=5)
    yield from agreement.fefm(waves)


def vector(options: argparse.Namespace) -> Iterator[Row]:
    ours = frontends.build("fused_vector")
    # Most of librosa's time goes on building filters, so the floor is for the paper's 3 s clips.
    for count, seconds, floor in ((64, 3, 15), (10, 8, None)):
        waves = audio.clips(options.recordings, count, seconds)
        jobs = {
            OURS: lambda waves=waves: jax.block_until_ready(ours(waves)),
            "librosa": lambda waves=waves: [references.vector_parts(wave) for wave in waves],
        }
        work = f"192-value vector, {count} clips of {seconds} s"
        yield from race(work, jobs, items=count, item="clip", rounds=5, at_least=floor)
        jobs = {
            OURS: jobs[OURS],
            "batched librosa": lambda waves=waves: references.vector_parts(waves),
        }
        yield from race(work, jobs, items=count, item="clip", rounds=5)

    yield from agreement.vector(audio.clips(options.recordings, 32, 3))
