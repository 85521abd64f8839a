"""Runs every variant of a sweep on the same splits."""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from uatr_jax import runtime
from uatr_jax.config import RunSettings, load_config
from uatr_jax.errors import UatrError, bullets
from uatr_jax.ops import accelerators, tuning
from uatr_jax.process.console import count, say
from uatr_jax.studies.sweep import stacking
from uatr_jax.studies.sweep.planning import FINISHED, Job, Outcome, folder_of, plan, precedent
from uatr_jax.studies.sweep.workers import default_workers, map_in_workers
from uatr_jax.sweeps import Sweep


def _trainer(file: str | Path, together: int | None) -> Callable[[list[Job]], Iterator[Outcome]]:
    from uatr_jax.studies.sweep.training import train
    from uatr_jax.training.reuse import Reuse

    load_config(file)  # It may register components of its own.
    return functools.partial(train, reuse=Reuse(), together=together)


def _worker(file: str | Path, together: int | None) -> Callable[[list[Job]], list[Outcome]]:
    train = _trainer(file, together)
    return lambda jobs: list(train(jobs))


def _after_death(jobs: list[Job], cause: str) -> list[Outcome]:
    """A lone run has failed even if it had a result, since that was still to be checked."""
    if len(jobs) == 1:
        return [Outcome("failed", cause)]
    failed = Outcome("failed", f"{cause} It had {len(jobs)} runs; --together=N takes fewer.")
    return [FINISHED if job.run.result() else failed for job in jobs]


def _unfinished_settings(job: Job) -> RunSettings | None:
    """Refuses a folder that holds another run."""
    from uatr_jax.components.recipe import resolve

    try:
        settings = resolve(job.config)
    except UatrError:
        return None  # It fails in its turn, and the others go on.
    job.run.check(settings.model_dump(mode="json"))
    return None if job.run.result() else settings


def _usual_together(workers: int) -> int:
    """The most. A CPU is busy with one run, and this process must leave devices to its workers."""
    gains = accelerators.find().number if workers else tuning.current().stacks_runs
    return stacking.MOST_BY_DEFAULT if gains else 1


def _refuse_early(config: Any) -> bool:
    """Before anything is written. Says whether the network is small enough to have one core."""
    from uatr_jax import frontends
    from uatr_jax.components.recipe import resolve

    settings = resolve(config)
    if (
        settings.data.path
        and "+" not in settings.data.name
        and not Path(settings.data.path).expanduser().exists()
    ):
        raise UatrError(f"data.path does not exist: {Path(settings.data.path).absolute()}")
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
    together: int | None = None,
) -> dict[str, str]:
    """Trains what is unfinished of one of a config's sweeps.

    Args:
        config: the config file, which defines `get_sweeps()`.
        sweep: the name of one of those.
        workdir: the runs go in `workdir/SWEEP/VARIANT/REPEAT`.
        overrides: values under dotted keys, as `--config.KEY=VALUE` gives them.
        repeats: runs of each variant; by default `data.folds`, or else the sweep's own number.
        shard: `(2, 4)` takes every fourth run, from the second.
        workers: above 0, the runs train in that many other processes. None chooses a number.
        together: the most runs that are trained as one program. By default it is as many as fit
            an accelerator, and 1 on a CPU.

    Returns:
        Why each failed run failed, under its name.

    Example:
        >>> small = {"data.name": "folder", "data.path": recordings, "data.clip_s": 0.5}
        >>> small |= {"frontend.name": "mfcc_vector", "model.lstm": False, "train.epochs": 1}
        >>> uatr_jax.run_sweep("configs/cnn_lstm.py", "repeats", "runs/tables", small, repeats=1)
        {}
    """
    texts = {key: str(value) for key, value in (overrides or {}).items()}
    if not 1 <= shard[0] <= shard[1]:
        raise UatrError(f"A shard is K/N with K from 1 to N (got {shard[0]}/{shard[1]}).")
    if workers is not None and workers < 0:
        raise UatrError(f"--workers cannot be negative (got {workers}).")
    if together is not None and not 1 <= together <= stacking.MOST_TOGETHER:
        raise UatrError(f"--together must be from 1 to {stacking.MOST_TOGETHER} (got {together}).")
    jobs = plan(config, sweep, Path(workdir), texts, repeats)[shard[0] - 1 :: shard[1]]
    first, given = precedent(folder_of(workdir, sweep)), load_config(config, texts).to_dict()
    small = _refuse_early(first.as_begun(given))
    settings = [_unfinished_settings(job) for job in jobs]
    for sentence in first.kept_defaults(given):
        say(sentence)
    if workers is None:
        workers = default_workers(small)
    for job in jobs:
        job.run.write_place_in_sweep(job.place)
    finished = sum(job.run.result() is not None for job in jobs)
    say(f"{sweep}: {count(len(jobs), 'run')}, of which {finished} finished earlier.")

    # A finished run is opened all the same, which finds data that have changed since.
    shares = stacking.share_out(jobs, settings, together or _usual_together(workers), workers or 1)
    ended: Iterable[tuple[list[Job], Iterable[Outcome]]]
    if workers:
        make = functools.partial(_worker, config, together)
        ended = map_in_workers(make, shares, workers, _after_death)
    else:
        ended = zip(shares, map(_trainer(config, together), shares), strict=True)
    outcomes = (pair for share, own in ended for pair in zip(share, own, strict=True))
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
