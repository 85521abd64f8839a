"""Jobs in other processes, so that one that aborts or runs out of memory takes no others along."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, TypeVar

from tqdm.auto import tqdm

from uatr_jax import cli, runtime
from uatr_jax.ops import accelerators
from uatr_jax.process import threads

Job = TypeVar("Job")
Result = TypeVar("Result")

# Time for a stopped worker to write its checkpoint.
GRACE_S = 25
MOST_WORKERS = 8


def default_workers(small: bool) -> int:
    """One for each accelerator; without any, one a core if the network is `small` enough."""
    return accelerators.find().number or (min(threads.CORES, MOST_WORKERS) if small else 1)


def _serve(make_work: Callable[[], Callable[[Any], Any]], pipe: Connection, quiet: bool) -> None:
    def outlive_nobody() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    def serve() -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent passes it on, once.
        tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which an exit would leak.
        runtime.tune_process()
        with runtime.library_call(), contextlib.suppress(EOFError):
            work = make_work()
            while True:
                pipe.send(work(pipe.recv()))

    threading.Thread(target=outlive_nobody, daemon=True).start()
    with (
        Path(os.devnull).open("w") as nowhere,
        contextlib.redirect_stderr(nowhere if quiet else sys.stderr),
    ):
        cli.run(serve, when_stopped="")


@contextlib.contextmanager
def _share_of_cores(slot: int, slots: int) -> Iterator[None]:
    """A process started meanwhile inherits it, and its libraries size their threads to it."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    if slots > len(cores):
        yield
        return
    os.sched_setaffinity(0, cores[slot::slots])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def map_in_workers(
    make_work: Callable[[], Callable[[Job], Result]],
    jobs: Sequence[Job],
    slots: int,
    died: Callable[[Job, str], Result],
) -> Iterator[tuple[Job, Result]]:
    """Results as they come. Each worker calls `make_work` once; several work in silence."""
    context, waiting = multiprocessing.get_context("spawn"), list(jobs)
    slots, started = min(slots, len(jobs)), []
    accelerators.check_sharing(slots)
    busy: dict[Any, tuple[int, Any, Job]] = {}

    def assign(slot: int, process: Any = None, pipe: Any = None) -> None:
        if not waiting:
            return
        if process is None:
            pipe, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(make_work, theirs, slots > 1))
            # Before it starts, since importing the user's script may already start JAX.
            devices = runtime.environment(**accelerators.share_for(slot, slots))
            with devices, _share_of_cores(slot, slots), theirs:
                process.start()
            started.append((process, pipe))
        busy[pipe] = slot, process, waiting.pop(0)
        with contextlib.suppress(ConnectionError):  # Reading from it will tell.
            pipe.send(busy[pipe][2])

    try:
        for slot in range(slots):
            assign(slot)
        while busy:
            pipe: Any = wait(busy)[0]
            slot, process, job = busy.pop(pipe)
            try:
                result = pipe.recv()
            except (EOFError, ConnectionError):
                process.join()
                code, process = process.exitcode, None
                cause = signal.Signals(-code).name if code < 0 else f"status {code}"
                result = died(job, f"Its process ended with {cause}, as when memory runs out.")
            assign(slot, process, pipe)
            yield job, result
    finally:
        for process, _ in started:
            process.terminate()
        for process, _ in started:
            process.join(GRACE_S)
            process.kill()
