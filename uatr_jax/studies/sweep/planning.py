"""The runs that a sweep consists of: each one's folder and config."""

import copy
import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from uatr_jax.config import Settings, check, load_config
from uatr_jax.errors import UatrError, unknown_choice
from uatr_jax.runs import RunDir, eldest, find_runs
from uatr_jax.sweeps import Variant, load_sweeps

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


FINISHED = Outcome("finished")


def _slug(name: str) -> str:
    return re.sub(r"[^\w+]+", "-", name.casefold()).strip("-")[:80] or "unnamed"


def folder_of(workdir: str | Path, sweep: str) -> Path:
    return Path(workdir) / _slug(sweep)


def precedent(folder: Path, *others: RunDir) -> RunDir:
    """The run whose reading of a config all those below `folder` follow, to stay comparable."""
    return eldest([*(find_runs(folder) if folder.is_dir() else ()), *others, RunDir(folder)])


def _without_leftovers(config: dict[str, Any], variant: Variant) -> dict[str, Any]:
    """A variant that names another front end or optimiser sheds the keys that it lacks."""
    from uatr_jax.components.recipe import unheeded  # Slow to import, and `--list` does without.

    settings, config = check(config), copy.deepcopy(config)
    for dotted in unheeded(settings) if isinstance(settings, Settings) else ():
        section, key = dotted.split(".")
        if f"{section}.name" in variant.changes and dotted not in variant.changes:
            del config[section][key]
    return config


def _repeats(
    config: dict[str, Any], variant: Variant, asked: int | None, usual: int
) -> list[dict[str, Any]]:
    """Counts on from the variant's own seeds, through its folds before the split is drawn again."""
    try:
        config = _without_leftovers(config, variant)
    except UatrError:
        return [config] * (asked or usual)  # They fail in their turn, and the others go on.
    settings, configs = check(config), []
    data = settings.data
    folds = 0 if "data.fold" in variant.changes else data.folds
    for repeat in range(asked or folds or usual):
        draw, fold = divmod(data.fold + repeat, folds) if folds else (repeat, data.fold)
        split = {"split_seed": data.split_seed + draw, "fold": fold}
        own = {"seed": settings.seed + repeat, "data": config.get("data", {}) | split}
        configs.append(copy.deepcopy(config | own))
    return configs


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
    sweep = sweeps[name]
    check(load_config(file, overrides))
    if repeats is not None and not 1 <= repeats <= MOST_REPEATS:
        raise UatrError(f"--repeats must be from 1 to {MOST_REPEATS:,} (got {repeats}).")
    if len({_slug(variant.name) for variant in sweep.variants}) < len(sweep.variants):
        raise UatrError(f"Two variants of {name} have names that would make the same folder.")
    jobs, first = [], precedent(folder_of(workdir, name))
    for order, variant in enumerate(sweep.variants):
        folder = folder_of(workdir, name) / _slug(variant.name)
        config = precedent(folder, first).as_begun(variant.config(file, overrides))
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
            Job(RunDir(folder / str(repeat)), own, place | {"repeat": repeat})
            for repeat, own in enumerate(_repeats(config, variant, repeats, sweep.repeats))
        ]
    return jobs
