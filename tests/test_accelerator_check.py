"""How `python -m benchmarks accelerator` runs its checks. `.ci/run` runs the command itself."""

import os
import time

from benchmarks.measure import Row
from benchmarks.tasks import Task, run_tasks

HERE = "tests.test_accelerator_check"


def aborts(_):
    yield Row("aborts", "before", 1)
    os.kill(os.getpid(), 9)


def raises(alone):
    with alone():
        raise ValueError("no such kernel")
    yield


def ticks(_, file):
    while True:
        with file.open("a") as ticked:
            ticked.write(".")
        time.sleep(0.005)
    yield


def watches(alone, file):
    while not file.exists():
        time.sleep(0.01)
    with alone():
        time.sleep(0.1)
        before = file.stat().st_size
        time.sleep(0.2)
        yield Row("watches", "ticks meanwhile", file.stat().st_size - before)
    while file.stat().st_size == before:
        time.sleep(0.01)
    yield Row("watches", "it went on", 1)


def test_a_task_that_fails_costs_only_its_own_rows_and_timing_pauses_the_others(tmp_path):
    tasks = [
        Task("aborts", f"{HERE}.aborts"),
        Task("raises", f"{HERE}.raises"),
        Task("ticks", f"{HERE}.ticks", (tmp_path / "ticks",)),
        Task("watches", f"{HERE}.watches", (tmp_path / "ticks",)),
    ]
    rows = {}
    for row in run_tasks(tasks, at_once=4, seconds=120):
        rows[row.work, row.figure] = row
        if len(rows) == 5:
            break
    assert rows["aborts", "before"].value == 1
    assert "status -9" in rows["aborts", "FAILED"].error
    assert "no such kernel" in rows["raises", "FAILED"].error
    assert rows["watches", "ticks meanwhile"].value == 0
    assert rows["watches", "it went on"].value == 1


def test_what_is_not_done_in_time_is_named(tmp_path):
    tasks = [Task(name, f"{HERE}.ticks", (tmp_path / "ticks",)) for name in ("running", "waiting")]
    rows = list(run_tasks(tasks, at_once=1, seconds=0.5))
    assert [(row.work, row.missed) for row in rows] == [("running", True), ("waiting", True)]
