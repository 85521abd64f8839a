"""Timing, and the rows that benchmarks report."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Iterator, Mapping

OURS = "uatr-jax"


@dataclasses.dataclass(frozen=True)
class Row:
    work: str
    figure: str
    value: float
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None

    @property
    def missed(self) -> bool:
        too_low = self.at_least is not None and not self.value >= self.at_least
        return too_low or (self.at_most is not None and not self.value <= self.at_most)

    def __str__(self) -> str:
        bounds = {"at least": self.at_least, "at most": self.at_most}
        target = ", ".join(
            f"{word} {bound:g}" for word, bound in bounds.items() if bound is not None
        )
        verdict = f"({target}: {'MISSED' if self.missed else 'met'})" if target else ""
        rounded = float(f"{self.value:.3g}")
        return f"{self.work:46} {self.figure:38} {rounded:9g} {self.unit} {verdict}".rstrip()


def _seconds(job: Callable[[], object]) -> float:
    time.sleep(0.2)  # The thread pool of the job before spins for a while, and would take a core.
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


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
        yield Row(work, name, 1000 * median / items, f"ms/{item} (first call {first[name]:.1f} s)")
    if peers := [median for name, median in medians.items() if name != OURS]:
        yield Row(work, "speed over the fastest peer", min(peers) / medians[OURS], "x", at_least)
