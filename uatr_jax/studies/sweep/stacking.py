"""Which of a sweep's runs are handed out together, to be trained as one program."""

import collections
import json
import math
from collections.abc import Sequence
from typing import TypeVar

from uatr_jax.config import RunSettings, Settings
from uatr_jax.studies.sweep.planning import Job

Item = TypeVar("Item")

# Each run of a stack keeps three files open, and a system may allow only 256.
MOST_TOGETHER = 64
MOST_BY_DEFAULT = 32


def even_size(runs: int, most: int) -> int:
    """The first of the fewest stacks of at most `most` that are as equal as can be."""
    return math.ceil(runs / math.ceil(runs / most))


def _cut_evenly(items: Sequence[Item], most: int) -> list[list[Item]]:
    pieces, rest = [], list(items)
    while rest:
        size = even_size(len(rest), most)
        pieces.append(rest[:size])
        del rest[:size]
    return pieces


def share_out(
    jobs: Sequence[Job], settings: Sequence[RunSettings | None], most: int, workers: int
) -> list[list[Job]]:
    """Lists of at most `most` jobs that can share a program, and small enough to go round.

    `settings` has None for a job that is finished, or whose config will be refused.
    """
    if most == 1:
        return [[job] for job in jobs]
    alike = collections.defaultdict[int | str, list[Job]](list)
    for number, (job, own) in enumerate(zip(jobs, settings, strict=True)):
        if isinstance(own, Settings):
            alike[json.dumps(own.shared_by_a_stack(), sort_keys=True, default=repr)].append(job)
        else:
            alike[number].append(job)
    waiting = sum(own is not None for own in settings)
    most = min(most, max(math.ceil(waiting / workers), 1))
    return [piece for group in alike.values() for piece in _cut_evenly(group, most)]
