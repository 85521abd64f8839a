"""Work spread over threads. Decoding, resampling and XLA all release the interpreter's lock."""

import collections
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
WORKERS = min(CORES, 16)


def forked(items: Iterable[Item]) -> tuple[Iterator[Item], Iterator[Item]]:
    """`itertools.tee`, which would hold dozens of large items after both had passed them."""
    rest = iter(items)
    first, second = collections.deque[Item](), collections.deque[Item]()

    def branch(own: collections.deque[Item], other: collections.deque[Item]) -> Iterator[Item]:
        while True:
            if not own:
                own.extend(itertools.islice(rest, 1))
                other.extend(own)
            if not own:
                return
            yield own.popleft()

    return branch(first, second), branch(second, first)


def map_ahead(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int = WORKERS
) -> Iterator[Result]:
    """`map` in order on `workers` threads, never more than twice as many results ahead."""
    pool = ThreadPoolExecutor(workers)
    pending: collections.deque[Future[Result]] = collections.deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
