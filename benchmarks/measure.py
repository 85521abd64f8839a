"""Timing, and the rows that benchmarks report."""

import contextlib
import ctypes
import dataclasses
import os
import platform
import statistics
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

OURS = "uatr-jax"
OURS_IN_BFLOAT16 = f"{OURS}, bfloat16"
# Linux counts in a child's peak the memory that its parent had when it forked, so the command
# is started by a small process, which reports it.
_LAUNCHER = (
    "import resource, subprocess, sys; code = subprocess.call(sys.argv[1:]); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(code)"
)


@dataclasses.dataclass(frozen=True)
class Row:
    work: str
    figure: str
    value: float | None
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None
    first_call_s: float | None = None
    """It includes compiling."""
    peak_gb: float | None = None
    error: str = ""

    @classmethod
    def failed(cls, work: str, error: str) -> "Row":
        return cls(work, "FAILED", None, error=error)

    @property
    def missed(self) -> bool:
        if self.value is None:
            return True
        too_low = self.at_least is not None and not self.value >= self.at_least
        return too_low or (self.at_most is not None and not self.value <= self.at_most)

    def __str__(self) -> str:
        if self.value is None:
            return f"{self.work:50} {self.figure}\n{textwrap.indent(self.error, '    ')}"
        bounds = {"at least": self.at_least, "at most": self.at_most}
        target = ", ".join(
            f"{word} {bound:g}" for word, bound in bounds.items() if bound is not None
        )
        verdict = f"({target}: {'MISSED' if self.missed else 'met'})" if target else ""
        rounded = float(f"{self.value:.3g}")
        apart = f"first call {self.first_call_s:.1f} s " if self.first_call_s else ""
        apart += "" if self.peak_gb is None else f"peak {self.peak_gb:.2f} GB "
        return (
            f"{self.work:50} {self.figure:32} {rounded:9g} {self.unit:10} {apart}{verdict}".rstrip()
        )


def peer_name(compiled: bool, graphed: bool = False, bfloat16: bool = False) -> str:
    return "PyTorch" + ", bfloat16" * bfloat16 + ", compiled" * compiled + ", CUDA graph" * graphed


def _seconds(job: Callable[[], object]) -> float:
    time.sleep(0.1)  # The thread pool of the job before spins for a while, and would take a core.
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def extra_gigabytes(job: Callable[[], object]) -> float:
    """How far one more call raises the host's resident memory. Linux only."""

    def kilobytes(field: str) -> int:
        return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0])

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = kilobytes("VmRSS")
    job()
    return (kilobytes("VmHWM") - before) / 1e6


def _speeds(work: str, times: Mapping[str, float], at_least: float | None) -> Iterator[Row]:
    peers = [own for name, own in times.items() if not name.startswith(OURS)]
    figures = {OURS: "speed over the fastest peer", OURS_IN_BFLOAT16: "that speed in bfloat16"}
    for name, figure in figures.items():
        if peers and name in times:
            yield Row(work, figure, min(peers) / times[name], "x", at_least)


def race(
    work: str,
    jobs: Mapping[str, Callable[[], object]],
    *,
    items: int,
    item: str,
    rounds: int = 7,
    at_least: float | None = None,
) -> Iterator[Row]:
    """Median times of jobs that take turns, so that a busy spell of the machine hits them all.

    A job must wait for its device. Its first call, which compiles, is reported apart.
    """
    first = {name: _seconds(job) for name, job in jobs.items()}
    times = [{name: _seconds(job) for name, job in jobs.items()} for _ in range(rounds)]
    medians = {name: statistics.median(turn[name] for turn in times) for name in jobs}
    for name, median in medians.items():
        memory = extra_gigabytes(jobs[name]) if platform.libc_ver()[0] == "glibc" else None
        yield Row(
            work,
            name,
            1000 * median / items,
            f"ms/{item}",
            first_call_s=first[name],
            peak_gb=memory,
        )
    yield from _speeds(work, medians, at_least)


def time_steps(
    work: str,
    name: str,
    epoch: Callable[[], object],
    steps: int,
    start: float,
    alone: Callable[[], contextlib.AbstractContextManager[None]],
) -> Row:
    """The median of five epochs. The first call, counted from `start`, is reported apart."""
    epoch()
    first_call_s = time.perf_counter() - start
    with alone():
        median = statistics.median(_seconds(epoch) for _ in range(5))
    return Row(work, name, 1000 * median / steps, "ms/step", first_call_s=first_call_s)


def process(module: str, *arguments: object, **environment: str) -> tuple[float, float]:
    """The seconds and peak gigabytes of `python -m module`."""
    command = [sys.executable, "-c", _LAUNCHER, sys.executable, "-m", module, *map(str, arguments)]
    start = time.perf_counter()
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    peak_bytes = int(done.stdout.split()[-1]) * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - start, peak_bytes / 1e9


def race_processes(
    work: str,
    commands: Mapping[str, Callable[[], tuple[float, float]]],
    at_least: float | None = None,
    rounds: int = 1,
) -> Iterator[Row]:
    """Median times of commands that take turns. One turn each does for jobs that take minutes."""
    turns = [{name: command() for name, command in commands.items()} for _ in range(rounds)]
    seconds = {name: statistics.median(turn[name][0] for turn in turns) for name in commands}
    for name in commands:
        yield Row(work, name, seconds[name], "s", peak_gb=max(turn[name][1] for turn in turns))
    yield from _speeds(work, seconds, at_least)
