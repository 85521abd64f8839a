"""Runs every variant of a sweep on the same splits."""

import collections
import copy
import dataclasses
import functools
import re
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from uatr_jax.config import check, load_config
from uatr_jax.console import count, say
from uatr_jax.errors import Busy, UatrError, bullets, unknown_choice
from uatr_jax.runs import RunDir
from uatr_jax.studies.workers import default_workers, map_in_workers
from uatr_jax.sweeps import Sweep, load_sweeps

MOST_REPEATS = 1000


class Job(NamedTuple):
    run: RunDir
    config: dict[str, Any]
    place: dict[str, Any]
    """What `sweep.json` holds."""


class Outcome(NamedTuple):
    state: str
    """`finished`, `failed` or `busy`."""
    message: str = ""


def _slug(name: str) -> str:
    return re.sub(r"[^\w+]+", "-", name.casefold()).strip("-")[:80] or "unnamed"


def _repeated(config: Mapping[str, Any], settings: Any, repeat: int) -> dict[str, Any]:
    """With folds, the repeats go through them all before the split is drawn again."""
    data = settings.data
    draw, fold = divmod(data.fold + repeat, data.folds) if data.folds else (repeat, 0)
    split = {"split_seed": data.split_seed + draw, "fold": fold}
    return copy.deepcopy(dict(config)) | {
        "seed": settings.seed + repeat,
        "data": config.get("data", {}) | split,
    }


def plan(
    file: str | Path,
    name: str,
    workdir: Path,
    overrides: Mapping[str, str],
    repeats: int | None = None,
) -> list[Job]:
    """A variant's repeats follow one another, because they share its compiled programs."""
    if name not in (sweeps := load_sweeps(file)):
        raise UatrError(unknown_choice("sweep", name, sweeps))
    sweep, settings = sweeps[name], check(load_config(file, overrides))
    if repeats is not None and not 1 <= repeats <= MOST_REPEATS:
        raise UatrError(f"--repeats must be from 1 to {MOST_REPEATS:,} (got {repeats}).")
    if len({_slug(variant.name) for variant in sweep.variants}) < len(sweep.variants):
        raise UatrError(f"Two variants of {name} have names that would make the same folder.")
    jobs = []
    for order, variant in enumerate(sweep.variants):
        config = variant.config(file, overrides)
        place = {
            "sweep": name,
            "title": sweep.title,
            "variant": variant.name,
            "order": order,
            "overrides": {key: text for key, text in overrides.items() if key != "data.path"},
            "paper": variant.paper,
            "protocol": sweep.protocol and dataclasses.asdict(sweep.protocol),
        }
        jobs += [
            Job(
                RunDir(workdir / _slug(name) / _slug(variant.name) / str(repeat)),
                _repeated(config, settings, repeat),
                place | {"repeat": repeat},
            )
            for repeat in range(repeats or settings.data.folds or sweep.repeats)
        ]
    return jobs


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
    from uatr_jax.recipe import resolve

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
    return frontends.FRONTENDS.choices[dict(settings.frontend)["name"]].rank == 1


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
    small = _refuse_early(jobs, load_config(config, texts))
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


def folder_of(workdir: str | Path, sweep: str) -> Path:
    return Path(workdir) / _slug(sweep)
