"""Preparing clips from recordings with Raven tables, beside crowsetta and librosa."""

import argparse
import functools
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.measure import OURS, Row, process, race_processes

FILE_RATE, SAMPLE_RATE, CLIP_S = 32_000, 22_050, 5
# Recordings, minutes in each, selections in each, and seconds in a selection.
SIZES = {
    "20 minutes, 16 selections": (4, 5, 4, 30),
    "4 hours, 16 selections": (4, 60, 4, 30),
    "4 hours, 2,000 selections": (4, 60, 500, 0.5),
}
HEADER = "Selection\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\tAnnotation"


def _write(root: Path, recordings: int, minutes: int, selections: int, seconds: float) -> None:
    root.mkdir()
    rng = np.random.default_rng(0)
    starts = np.linspace(0, 60 * minutes, selections, endpoint=False) + 1
    for number in range(recordings):
        with soundfile.SoundFile(root / f"{number}.wav", "w", FILE_RATE, 1, "PCM_16") as file:
            for _ in range(minutes):
                file.write(rng.integers(-3000, 3000, 60 * FILE_RATE, np.int16))
        rows = [
            f"{row}\t{start:.6f}\t{start + seconds:.6f}\t0.0\t900.0\tclass {number % 2}"
            for row, start in enumerate(starts, 1)
        ]
        (root / f"{number}.Table.1.selections.txt").write_text("\n".join([HEADER, *rows]))


def _timed(scratch: Path, who: str, afresh: bool = True) -> tuple[float, float]:
    if afresh:
        shutil.rmtree(scratch / who, ignore_errors=True)
    return process(__name__, who, scratch / "data", UATR_JAX_CACHE=str(scratch / who))


def annotations(_: argparse.Namespace) -> Iterator[Row]:
    """Ours checks all of each file, and searches for copies. The peer reads only selections."""
    for size, shape in SIZES.items():
        with tempfile.TemporaryDirectory() as folder:
            _write(Path(folder, "data"), *shape)
            timed = functools.partial(_timed, Path(folder))
            commands = {
                OURS: functools.partial(timed, "ours"),
                f"{OURS}, cached": functools.partial(timed, "ours", afresh=False),
                "crowsetta and librosa": functools.partial(timed, "peer"),
            }
            yield from race_processes(f"Annotated clips, {size}", commands, rounds=3)


def _ours(root: Path) -> None:
    from uatr_jax.config import DataSettings
    from uatr_jax.data import loading

    data = DataSettings(name="folder", path=str(root), clip_s=CLIP_S)
    loading.load_checked(data, "audio", sample_rate=SAMPLE_RATE)


def _peer(root: Path) -> None:
    import crowsetta
    import librosa

    (folder := root.with_name("peer")).mkdir()
    for path in root.glob("*.wav"):
        table = crowsetta.formats.bbox.Raven.from_file(path.with_suffix(".Table.1.selections.txt"))
        for number, box in enumerate(table.to_bbox()):
            seconds = max(box.offset - box.onset, CLIP_S)
            sound, _ = librosa.load(path, sr=SAMPLE_RATE, offset=box.onset, duration=seconds)
            np.save(folder / f"{path.stem}-{number}.npy", sound)


if __name__ == "__main__":
    {"ours": _ours, "peer": _peer}[sys.argv[1]](Path(sys.argv[2]))
