"""Whole jobs from a folder of WAV files, each a new process, beside librosa and PyTorch.

The sound is noise in ShipsEar's format. Both sides keep their compiled programs between jobs, but
not their prepared data.
"""

import argparse
import contextlib
import functools
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.audio import write_noise
from benchmarks.measure import OURS, Row, process, race_processes
from uatr_jax import cli
from uatr_jax.io import files

PEER = "librosa + PyTorch"
# ShipsEar has 90 recordings of about this length. The other size is a third of it.
SIZES = {"a third of ShipsEar": (30, 126), "ShipsEar's size": (90, 126)}


@contextlib.contextmanager
def _dataset(size: str) -> Iterator[tuple[Path, dict[str, str]]]:
    with tempfile.TemporaryDirectory() as folder:
        write_noise(Path(folder, "data"), *SIZES[size], 52_734, "PCM_24")
        caches = {
            "UATR_JAX_CACHE": f"{folder}/cache",
            "JAX_COMPILATION_CACHE_DIR": str(files.cache_dir("xla")),
        }
        yield Path(folder), caches


def _peer(scratch: Path, network: str, *counts: int) -> tuple[float, float]:
    shutil.rmtree(scratch / "cache", ignore_errors=True)  # Leaves it the same room on the disk.
    return process(
        "benchmarks.usual_training", network, scratch / "data", scratch / "peer", *counts
    )


def _flags(scratch: Path, config: str) -> list[str]:
    data = ["name=folder", f"path={scratch / 'data'}", "fractions=0.72,0.08,0.2"]
    return [
        f"--config=configs/{config}.py",
        f"--workdir={scratch / 'run'}",
        *(f"--config.data.{key}" for key in data),
    ]


def _first_preparation(scratch: Path) -> tuple[float, float]:
    for earlier in ("cache", "peer"):
        shutil.rmtree(scratch / earlier, ignore_errors=True)
    return process("benchmarks.jobs", scratch / "data", UATR_JAX_CACHE=str(scratch / "cache"))


def prepare(options: argparse.Namespace) -> Iterator[Row]:
    """Ours also hashes every sample, and searches for copies and pieces. The peer only cuts."""
    for size in list(SIZES)[: options.sizes]:
        with _dataset(size) as (scratch, _):
            commands = {
                OURS: functools.partial(_first_preparation, scratch),
                "librosa": functools.partial(_peer, scratch, "none"),
            }
            yield from race_processes(f"Preparing clips, {size}", commands, 1.5, rounds=3)


def whole_job(options: argparse.Namespace) -> Iterator[Row]:
    for size, epochs in list(zip(reversed(SIZES), (2, 6), strict=True))[: options.sizes]:
        with _dataset(size) as (scratch, caches):
            flags = [*_flags(scratch, "bahtnet"), f"--config.train.epochs={epochs}"]
            ours = functools.partial(process, "uatr_jax.train", *flags, **caches)
            peer = functools.partial(_peer, scratch, "bahtnet", epochs, 1)
            yield from race_processes(
                f"BAHTNet to a report, {size}, {epochs} epochs", {OURS: ours, PEER: peer}
            )


def repeats(options: argparse.Namespace) -> Iterator[Row]:
    """The paper's 30 repeats of 100 epochs."""
    for size in list(SIZES)[: options.sizes]:
        with _dataset(size) as (scratch, caches):
            flags = [*_flags(scratch, "cnn_lstm"), "--sweep=repeats"]
            ours = functools.partial(process, "uatr_jax.sweep", *flags, **caches)
            peer = functools.partial(_peer, scratch, "cnn_lstm", 100, 30)
            yield from race_processes(f"CNN-LSTM, 30 repeats, {size}", {OURS: ours, PEER: peer}, 6)


def _load_as_training_does() -> None:
    from uatr_jax.config import DataSettings
    from uatr_jax.data import loading

    loading.load_checked(DataSettings(name="folder", path=sys.argv[1]), "audio")


if __name__ == "__main__":
    cli.run(_load_as_training_does)
