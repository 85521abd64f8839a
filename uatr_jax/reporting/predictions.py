"""A picture of what a model found in one recording."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import signal

from uatr_jax.io import audio
from uatr_jax.reporting.style import shortened, style

COLUMNS, FRAME = 1500, 2048
MOST_CLASSES = 10
# In inches.
SPECTROGRAM_HEIGHT, LANE_HEIGHT = 3.2, 0.4


def _spectrogram(path: Path, rate: int, channel: int | None) -> tuple[np.ndarray, float]:
    """Decibels in at most `COLUMNS` columns, however long the recording, and its seconds."""
    taper = signal.get_window("hann", FRAME).astype(np.float32)
    with audio.open_sound(path, rate, channel) as sound:
        samples = max(sound.seconds * rate, FRAME)
        hop = int(np.clip(samples / COLUMNS, 64, FRAME))
        columns = int(np.clip((samples - FRAME) // hop, 1, COLUMNS))
        power, frames = np.zeros((columns, FRAME // 2 + 1)), np.zeros((columns, 1))
        for start, _, frame in audio.covering_windows(sound.blocks, FRAME, hop):
            column = min(int(start / max(samples - FRAME, 1) * columns), columns - 1)
            power[column] += np.abs(np.fft.rfft(frame * taper)) ** 2
            frames[column] += 1
    return 10 * np.log10(power / np.maximum(frames, 1) + 1e-20).T, sound.seconds


def draw_timeline(
    target: Path,
    recording: Path,
    rate: int,
    channel: int | None,
    spans: np.ndarray,
    scores: np.ndarray,
    unknown: np.ndarray,
    classes: Sequence[str],
    unknown_label: str,
) -> None:
    """The spectrogram over the top classes' scores. `spans` are the windows' starts and ends.

    Each class has a lane of its own, so that two that are heard at once do not hide each other.
    """
    levels, seconds = _spectrogram(recording, rate, channel)
    edges = np.concatenate([spans[:1, 0], (spans[1:, 0] + spans[:-1, 1]) / 2, spans[-1:, 1]])
    shown = np.sort(np.argsort(-scores.max(0))[:MOST_CLASSES])
    with style():
        heights = SPECTROGRAM_HEIGHT, LANE_HEIGHT * len(shown)
        figure = Figure((10, sum(heights) + 1))
        above, below = figure.subplots(2, sharex=True, height_ratios=heights)
        heard = levels[levels > levels.min()]  # A gap of silence would wash the rest out.
        low, high = np.percentile(heard if heard.size else levels, [5, 99.9])
        extent = (0, seconds, 0, rate / 2)
        above.imshow(
            levels, "magma", aspect="auto", origin="lower", extent=extent, vmin=low, vmax=high
        )
        above.set(title=recording.name, ylabel="Frequency (Hz)")
        floors = 1.2 * np.arange(len(shown))[::-1]
        top = floors[0] + 1.1

        def fill(floor: float, values: np.ndarray, colour: str) -> Any:
            tops = floor + np.append(values, values[-1])
            return below.fill_between(edges, floor, tops, step="post", color=colour, linewidth=0)

        grey = fill(0, top * unknown, "0.85")
        for lane, (floor, own) in enumerate(zip(floors, scores.T[shown], strict=True)):
            fill(floor, own, f"C{lane}")
        below.hlines(floors, 0, seconds, "0.5", linewidth=0.5)
        half = below.hlines(floors + 0.5, 0, seconds, "black", ":", linewidth=0.6)
        below.set_yticks(floors + 0.5, [shortened(classes[index], 24) for index in shown])
        below.set(xlabel="Time (s)", ylim=(0, top), xlim=(0, seconds))
        names = ["a score of 0.5, in a lane from 0 to 1", unknown_label]
        figure.legend([half, grey], names, loc="outside lower center", ncols=2)
        figure.savefig(target, format="png", dpi=130)
