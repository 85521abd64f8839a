"""Checks that run side by side, each in its own process, so that none can stop the others.

Most of their time goes on compiling. While one is timing something, the rest are paused.
"""

import contextlib
import importlib
import multiprocessing
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from benchmarks.measure import Row

Alone = Callable[[], contextlib.AbstractContextManager[None]]
"""Within it, a task has the machine to itself."""

_PAUSE, _GO_ON, _FINISHED = "pause the others", "let them go on", "finished"


class Task(NamedTuple):
    work: str
    function: str
    """`module.name`, of a function of `alone` and the arguments that yields rows."""
    arguments: tuple[Any, ...] = ()
    environment: Mapping[str, str] = {}


def _serve(task: Task, pipe: Connection, log: Path) -> None:
    os.setpgid(0, 0)  # So that the commands that it starts are paused and ended with it.
    with log.open("w") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    os.environ.update(task.environment, TMPDIR=str(log.parent))
    tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which a kill would leak.

    @contextlib.contextmanager
    def alone() -> Iterator[None]:
        pipe.send(_PAUSE)
        pipe.recv()
        try:
            yield
        finally:
            pipe.send(_GO_ON)

    module, _, name = task.function.rpartition(".")
    for row in getattr(importlib.import_module(module), name)(alone, *task.arguments):
        pipe.send(row)
    pipe.send(_FINISHED)


class _Running:
    def __init__(self, task: Task, log: Path) -> None:
        context = multiprocessing.get_context("spawn")
        self.task, self.log = task, log
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(task, theirs, log))
        with theirs:
            self.process.start()

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):  # It has ended, or has only just begun.
            os.killpg(self.process.pid, number)

    def end(self) -> None:
        self.signal(signal.SIGKILL)
        self.process.kill()
        self.process.join()

    def failure(self) -> Row:
        self.process.join(5)
        said = self.log.read_text(errors="replace").strip()[-1500:] if self.log.exists() else ""
        return Row.failed(self.task.work, f"{said}\nIt ended with status {self.process.exitcode}.")


def run_tasks(tasks: Sequence[Task], at_once: int, seconds: float) -> Iterator[Row]:
    """Rows as they are measured, with one for each task that fails or is not done in `seconds`."""
    deadline, waiting = time.monotonic() + seconds, list(tasks)
    running: dict[Any, _Running] = {}
    timing: _Running | None = None

    def give_machine_to(chosen: _Running | None) -> None:
        nonlocal timing
        timing = chosen
        for other in running.values():
            other.signal(signal.SIGCONT if chosen in (None, other) else signal.SIGSTOP)

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as logs:
        try:
            while (waiting or running) and time.monotonic() < deadline:
                while waiting and len(running) < at_once and not timing:
                    started = _Running(waiting.pop(0), Path(logs, f"{len(waiting)}.log"))
                    running[started.pipe] = started
                heard = [timing.pipe] if timing else list(running)
                if not (ready := wait(heard, deadline - time.monotonic())):
                    break
                one = running[ready[0]]
                try:
                    message = one.pipe.recv()
                except (EOFError, ConnectionError):
                    yield one.failure()
                    message = _FINISHED
                if isinstance(message, Row):
                    yield message
                elif message == _PAUSE:
                    give_machine_to(one)
                    one.pipe.send(None)
                else:
                    if message == _FINISHED:
                        running.pop(one.pipe).end()
                    give_machine_to(None)
        finally:
            for one in running.values():
                one.end()
    for task in [*(one.task for one in running.values()), *waiting]:
        yield Row.failed(task.work, "It was not done in time. Raise --minutes.")
