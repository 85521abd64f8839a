"""Whether this machine's accelerator gives the right features, trains and resumes, and how fast."""

import argparse
import importlib.metadata
import importlib.util
import time
from collections.abc import Iterator

from benchmarks.measure import OURS, Row, peer_name
from benchmarks.tasks import Task, run_tasks
from uatr_jax.ops import accelerators
from uatr_jax.process import threads

# What the largest tasks need of a GPU, on average.
BYTES_A_TASK = 5e9


def _epoch(name: str) -> str:
    return f"{name}, an epoch"


def _tasks(options: argparse.Namespace, with_peer: bool) -> list[Task]:
    """Network by network, so that a slow machine still has whole comparisons when time runs out."""
    tiny = options.tiny
    tasks = [Task("Front ends", "benchmarks.agreement.on_the_device", (options.recordings, tiny))]
    for name in options.networks:
        work = _epoch(name)
        tasks.append(Task(f"{name}, a short run", "benchmarks.short_run.check", (name, tiny)))
        tasks.append(Task(work, "benchmarks.epochs.time_paper", (work, name, tiny)))
        if with_peer:
            arguments = (work, name, tiny, options.compiled_sizes > 0)
            without_jax = {"JAX_PLATFORMS": "cpu"}
            function = "benchmarks.networks.time_twin"
            tasks.append(Task(f"{work}, in PyTorch", function, arguments, without_jax))
    return tasks


def _at_once(found: accelerators.Accelerators) -> int:
    if found.platform == "tpu":  # A chip serves one process.
        return 1
    fitting = int(found.bytes_each // BYTES_A_TASK) if found.number else threads.CORES
    return max(min(fitting, threads.CORES), 1)


def accelerator(options: argparse.Namespace) -> Iterator[Row]:
    start, found = time.monotonic(), accelerators.find()
    versions = [
        f"{name} {package.version}"
        for name in ("jax", "torch")
        for package in importlib.metadata.distributions(name=name)
    ]
    yield Row(
        f"{found.kind}, {threads.CORES} cores; {', '.join(versions)}", "devices", found.number
    )
    if not found.number and not options.tiny:
        yield Row.failed("Accelerator", "JAX finds none. Install its plugin, or pass --tiny.")
        return
    with_peer = found.platform != "tpu" and importlib.util.find_spec("torch") is not None
    if not with_peer:
        print("The peer is left out: it needs PyTorch, and cannot use a TPU.", flush=True)
    # Each paper's batch is meant for one device.
    one_device = accelerators.share_for(0, found.number) if found.number else {}
    tasks = [
        task._replace(environment={**one_device, **task.environment})
        for task in _tasks(options, with_peer)
    ]
    strongest = peer_name(compiled=options.compiled_sizes > 0, graphed=found.platform == "gpu")
    times: dict[str, dict[str, float]] = {_epoch(name): {} for name in options.networks}
    seconds = 60 * options.minutes - (time.monotonic() - start)
    for row in run_tasks(tasks, _at_once(found), seconds):
        yield row
        if row.unit == "ms/step":
            contenders = times[row.work]
            contenders[row.figure] = row.value
            if {OURS, strongest} <= contenders.keys():
                fastest = min(own for name, own in contenders.items() if name != OURS)
                floor = 1 if found.number else None
                yield Row(
                    row.work, "speed over the fastest peer", fastest / contenders[OURS], "x", floor
                )
    yield Row("All of the above", "time", time.monotonic() - start, "s")
