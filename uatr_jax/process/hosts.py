"""Several processes that train one run. With one process, each function here is trivial."""

import pickle
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from uatr_jax.errors import UatrError

Result = TypeVar("Result")

# They end together, so a process waits for the others only if it has failed alone.
PARTING_WAIT_S = 15


def join(
    coordinator: str | None = None, processes: int | None = None, process: int | None = None
) -> None:
    """Without arguments, JAX asks Slurm, MPI or the TPU's metadata server for them."""
    given = [value is not None for value in (coordinator, processes, process)]
    if any(given) and not (all(given) and 0 <= (process or 0) < (processes or 0)):
        raise UatrError(
            "Give --coordinator=HOST:PORT, --processes=N and --process (from 0 to N - 1) together."
        )
    # It would swallow SIGTERM, on which we save and stop.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process,
            cluster_detection_method="deactivate" if coordinator else None,
            shutdown_timeout_seconds=PARTING_WAIT_S,
            coordinator_bind_address=coordinator,  # Or it would listen on every interface.
        )
    except (ValueError, RuntimeError) as error:
        raise UatrError(
            f"Cannot join the other processes: {error}\nOutside Slurm and TPU slices, give "
            "--coordinator, --processes and --process."
        ) from error


def leading() -> bool:
    """Whether this is the one process that reads and writes the run folder."""
    return jax.process_index() == 0


def _broadcast(value: Result, source: bool) -> Result:
    data = np.frombuffer(pickle.dumps(value), np.uint8)
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(data)), source))
    sent = data if source else np.zeros(size, np.uint8)
    heard = multihost_utils.broadcast_one_to_all(sent, source)
    return pickle.loads(np.asarray(heard, np.uint8).tobytes())


def _first_with(fault: bool) -> int | None:
    faults = multihost_utils.process_allgather(np.bool_(fault))
    return int(faults.argmax()) if faults.any() else None


def _attempt(work: Callable[[], Any]) -> tuple[Any, str | None]:
    """The result, or the refusal."""
    try:
        return work(), None
    except (UatrError, OSError) as error:
        return None, str(error)


def from_leader(work: Callable[[], Result]) -> Result:
    """Only the leader does `work`. Every process gets its result, or its refusal."""
    if jax.process_count() == 1:
        return work()
    result, refusal = _broadcast(_attempt(work if leading() else lambda: None), leading())
    if refusal is not None:
        raise UatrError(refusal)
    return result


def on_each(work: Callable[[], Result]) -> Result:
    """Every process does `work`. One's refusal reaches them all."""
    if jax.process_count() == 1:
        return work()
    result, refusal = _attempt(work)
    if (first := _first_with(refusal is not None)) is not None:
        raise UatrError(f"Process {first}: {_broadcast(refusal, jax.process_index() == first)}")
    return result


def require_same(what: str, value: object) -> None:
    if jax.process_count() == 1:
        return
    if (first := _first_with(from_leader(lambda: value) != value)) is not None:
        raise UatrError(f"Process {first} does not have the same {what} as process 0.")
