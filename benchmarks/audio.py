"""Sound for the benchmarks to work on."""

from pathlib import Path

import numpy as np
import soundfile

from uatr_jax.io import audio

SAMPLE_RATE = 22_050


def clips(recordings: Path | None, count: int, seconds: float) -> np.ndarray:
    """The first clip of each WAV file below `recordings`, repeated to `count`; else noise."""
    samples = round(seconds * SAMPLE_RATE)
    if recordings is None:
        return 0.01 * np.random.default_rng(0).standard_normal((count, samples), np.float32)
    firsts = []
    for path in sorted(recordings.rglob("*.wav"))[:count]:
        with audio.open_sound(path, SAMPLE_RATE) as sound:
            firsts += audio.windows_at(sound.blocks, samples, [0])
    if not firsts:
        raise SystemExit(f"{recordings} has no WAV file of {seconds} s or more.")
    return np.resize(np.stack(firsts), (count, samples))


def write_noise(
    root: Path, recordings: int, seconds: int, rate: int, subtype: str = "PCM_16"
) -> Path:
    """A dataset of four classes."""
    rng = np.random.default_rng(0)
    for number in range(recordings):
        path = root / f"class-{number % 4}" / f"{number}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, rng.integers(-3000, 3000, seconds * rate, np.int16), rate, subtype)
    return root


def write_recording(path: Path, seconds: int, rate: int) -> Path:
    """A minute of noise, over and over."""
    minute = np.random.default_rng(0).integers(-3000, 3000, min(seconds, 60) * rate, np.int16)
    with soundfile.SoundFile(path, "w", rate, 1, "PCM_16", format="RF64") as file:
        for _ in range(max(seconds // 60, 1)):
            file.write(minute)
    return path
