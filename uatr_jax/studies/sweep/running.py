"""Runs every variant of a sweep on the same splits."""

import collections
import functools
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from uatr_jax import runtime
from uatr_jax.config import load_config
from uatr_jax.errors import Busy, UatrError, bullets
from uatr_jax.process.console import count, say
from uatr_jax.studies.sweep.planning import Job, folder_of, plan, precedent
from uatr_jax.studies.sweep.workers import default_workers, map_in_workers
from uatr_jax.sweeps import Sweep


class Outcome(NamedTuple):
    state: str
    """`finished`, `failed` or `busy`."""
    message: str = ""


def _trainer(file: str | Path) -> Callable[[Job], Outcome]:
    from uatr_jax.training.experiment import run_experiment
    from uatr_jax.training.reuse import Reuse

    load_config(file)  # It may register parts of its own.
    reuse = Reuse()

    def train(job: Job) -> Outcome:
        try:
            run_experiment(job.config, job.run.path, reuse)
        except Busy as error:
            return Outcome("busy", str(error))
        except (UatrError, OSError) as error:
            return Outcome("failed", str(error))
        except Exception:
            return Outcome("failed", traceback.format_exc(limit=-3).strip())
        return Outcome("finished")

    return train


def _refuse_early(jobs: list[Job], config: Any) -> bool:
    """Before anything is written. Says whether the network is small enough to have one core."""
    from uatr_jax import frontends
    from uatr_jax.parts.recipe import resolve

    settings = resolve(config)
    if (
        settings.data.path
        and "+" not in settings.data.name
        and not Path(settings.data.path).expanduser().exists()
    ):
        raise UatrError(f"data.path does not exist: {Path(settings.data.path).absolute()}")
    for job in jobs:
        try:
            stored = resolve(job.config).model_dump(mode="json")
        except UatrError:
            continue  # It fails in its turn, and the others go on.
        job.run.check(stored)
    return frontends.FRONTENDS.choices[settings.model_dump()["frontend"]["name"]].rank == 1


@runtime.library_call()
def run_sweep(
    config: str | Path,
    sweep: str,
    workdir: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    repeats: int | None = None,
    shard: tuple[int, int] = (1, 1),
    workers: int | None = 0,
) -> dict[str, str]:
    """Trains what is unfinished in `workdir/SWEEP/`. Gives why each failed run failed.

    `shard=(2, 4)` takes the second quarter of the runs. With `workers` above 0 they train in that
    many other processes; None chooses a number.
    """
    texts = {key: str(value) for key, value in (overrides or {}).items()}
    if not 1 <= shard[0] <= shard[1]:
        raise UatrError(f"A shard is K/N with K from 1 to N (got {shard[0]}/{shard[1]}).")
    if workers is not None and workers < 0:
        raise UatrError(f"--workers cannot be negative (got {workers}).")
    jobs = plan(config, sweep, Path(workdir), texts, repeats)[shard[0] - 1 :: shard[1]]
    first, given = precedent(folder_of(workdir, sweep)), load_config(config, texts).to_dict()
    small = _refuse_early(jobs, first.as_begun(given))
    for sentence in first.kept_defaults(given):
        say(sentence)
    if workers is None:
        workers = default_workers(small)
    for job in jobs:
        job.run.write_place_in_sweep(job.place)
    finished = sum(job.run.result() is not None for job in jobs)
    say(f"{sweep}: {count(len(jobs), 'run')}, of which {finished} finished earlier.")

    # A finished run is opened all the same, which finds data that have changed since.
    make = functools.partial(_trainer, config)
    if workers:
        outcomes = map_in_workers(make, jobs, workers, functools.partial(Outcome, "failed"))
    else:
        outcomes = zip(jobs, map(make(), jobs), strict=True)
    failures = {}
    for number, (job, outcome) in enumerate(outcomes, 1):
        name = f"{job.place['variant']}, repeat {job.place['repeat']}"
        say(f"[{number}/{len(jobs)}] {name}: {outcome.state}. {outcome.message}".strip())
        if outcome.state == "failed":
            job.run.write_place_in_sweep(job.place | {"failure": outcome.message})
            failures[name] = outcome.message
    return failures


def describe_failures(failures: Mapping[str, str]) -> str:
    by_cause = collections.defaultdict(list)
    for name, cause in failures.items():
        by_cause[cause].append(name)
    lines = [
        f"{names[0]}{f' and {len(names) - 1} more' * (len(names) > 1)}: {cause}"
        for cause, names in by_cause.items()
    ]
    return f"{count(len(failures), 'run')} failed. The same command tries again.{bullets(lines)}"


def describe_sweeps(sweeps: Mapping[str, Sweep]) -> str:
    return "\n".join(
        f"{name}: {sweep.title} ({count(len(sweep.variants), 'variant')}, "
        f"{count(sweep.repeats, 'repeat')})\n  {'; '.join(one.name for one in sweep.variants)}"
        for name, sweep in sweeps.items()
    )
