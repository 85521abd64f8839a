"""Embedding a recording with CLAP, each time in a new process. It downloads CLAP's weights."""

import argparse
import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import uatr_jax
from benchmarks.audio import write_recording
from benchmarks.measure import OURS, OURS_IN_BFLOAT16, Row, peer_name, process, race_processes
from uatr_jax.ops import precision

Command = Callable[[], tuple[float, float]]


def _train(scratch: Path) -> Path:
    """At the recording's own level, which Transformers keeps too."""
    brief = {"data.fleet.vessels": "4", "data.fleet.passes": "1", "train.epochs": "2"}
    brief["frontend.absolute_level"] = "True"
    config = uatr_jax.load_config("configs/clap_audio.py", brief)
    uatr_jax.train_and_evaluate(config, scratch / "run")
    return scratch / "run"


def _output(recording: Path, name: str) -> Path:
    return recording.with_name(f"{name}.npy")


def _ours(run: Path, recording: Path) -> dict[str, Command]:
    precisions = {OURS: "float32"}
    if precision.fastest() == "bfloat16":
        precisions[OURS_IN_BFLOAT16] = "bfloat16"
    return {
        name: functools.partial(
            process, "benchmarks.embed_file", run, kind, recording, _output(recording, name)
        )
        for name, kind in precisions.items()
    }


def _peers(recording: Path, compiled: bool, **environment: str) -> dict[str, Command]:
    in_bfloat16 = precision.fastest() == "bfloat16"
    names = [peer_name(False), peer_name(False, bfloat16=in_bfloat16)]
    names += [peer_name(True, bfloat16=in_bfloat16)] * compiled
    return {
        name: functools.partial(
            process,
            "benchmarks.transformers_clap",
            name,
            recording,
            _output(recording, name),
            HF_HUB_DISABLE_TELEMETRY="1",
            **environment,
        )
        for name in names
    }


def _agreement(work: str, recording: Path, names: list[str]) -> Iterator[Row]:
    expected = np.load(_output(recording, peer_name(False)))
    for name in names:
        found = np.load(_output(recording, name))[: len(expected)]  # They leave out a shorter end.
        gap = float(np.linalg.norm(found - expected, axis=1).max())
        # Resampled block by block, the peer's clips differ from ours at the blocks' ends.
        yield Row(work, f"{name}: distance", gap, "of 1", at_most=0.002 if name == OURS else None)


def clap(options: argparse.Namespace) -> Iterator[Row]:
    """Each side has filled its caches of compiled code beforehand, which is timed apart."""
    minutes = options.recording_minutes
    # Seconds, hertz, the least speed over the fastest peer, and whether compiling may pay.
    recordings = [(60 * minutes, 48_000, 1.2, True)]
    if options.sizes > 1:
        recordings += [(60 * max(minutes // 6, 1), 32_000, None, True), (10, 48_000, None, False)]
    with tempfile.TemporaryDirectory() as folder:
        run = _train(scratch := Path(folder))
        recording = write_recording(scratch / "a.wav", 40, 48_000)
        for name, command in (_ours(run, recording) | _peers(recording, True)).items():
            yield Row("Embed with CLAP, 40 s, first use", name, command()[0], "s")
        for seconds, rate, least, compiled in recordings:
            work = f"Embed with CLAP, {seconds:,} s at {rate // 1000} kHz"
            write_recording(recording, seconds, rate)
            commands = _ours(run, recording) | _peers(recording, compiled, HF_HUB_OFFLINE="1")
            yield from race_processes(work, commands, least, options.rounds)
            others = [name for name in commands if name != peer_name(False)]
            yield from _agreement(work, recording, others)


def clap_memory(options: argparse.Namespace) -> Iterator[Row]:
    """Takes 1.4 GB of TMPDIR for each hour of `--recording-minutes`."""
    with tempfile.TemporaryDirectory() as folder:
        run = _train(scratch := Path(folder))
        recording = write_recording(scratch / "a.wav", 10, 48_000)
        embed, peaks = _ours(run, recording)[OURS], []
        embed()
        for minutes in (options.recording_minutes, 4 * options.recording_minutes):
            write_recording(recording, 60 * minutes, 48_000)
            seconds, peak = embed()
            work = f"Embed with CLAP, {minutes} min"
            yield Row(work, "peak memory", peak, f"GB ({seconds:.0f} s)", at_most=2)
            peaks.append(peak)
        yield Row(work, "peak memory over that of a quarter", peaks[1] / peaks[0], "x", at_most=1.1)
