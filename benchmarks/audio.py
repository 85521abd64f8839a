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
