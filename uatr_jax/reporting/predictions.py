"""A picture of what a model found in one recording."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import signal

from uatr_jax.io import audio
from uatr_jax.reporting.style import style

COLUMNS, FRAME = 1500, 2048
# More lines than this cannot be told apart by colour.
MOST_CLASSES = 10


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
    """The spectrogram over the top classes' scores. `spans` are the windows' starts and ends."""
    levels, seconds = _spectrogram(recording, rate, channel)
    edges = np.concatenate([spans[:1, 0], (spans[1:, 0] + spans[:-1, 1]) / 2, spans[-1:, 1]])
    shown = np.sort(np.argsort(-scores.max(0))[:MOST_CLASSES])
    with style():
        figure = Figure((11, 5.5))
        above, below = figure.subplots(2, sharex=True, height_ratios=(2, 1))
        low, high = np.percentile(levels, [5, 99.9])
        extent = (0, seconds, 0, rate / 2)
        above.imshow(
            levels, "magma", aspect="auto", origin="lower", extent=extent, vmin=low, vmax=high
        )
        above.set(title=recording.name, ylabel="Hz")
        marks = [
            below.step(edges, np.append(own, own[-1]), where="post")[0] for own in scores.T[shown]
        ]
        marks.append(
            below.fill_between(
                edges, np.append(unknown, unknown[-1]) * 1.0, step="post", color="0.88", linewidth=0
            )
        )
        below.set(xlabel="seconds", ylabel="score", ylim=(-0.02, 1.02), xlim=(0, seconds))
        names = [*(classes[index] for index in shown), unknown_label]
        figure.legend(marks, names, loc="outside lower center", ncols=6, frameon=False)
        figure.savefig(target, format="png", dpi=120)
