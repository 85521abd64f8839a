"""Several processes that train one run. With one process, each function here is trivial."""

import pickle
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from uatr_jax.errors import UatrError

Result = TypeVar("Result")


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


def _broadcast(data: bytes, source: bool) -> bytes:
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(data)), source))
    sent = np.frombuffer(data, np.uint8) if source else np.zeros(size, np.uint8)
    return np.asarray(multihost_utils.broadcast_one_to_all(sent, source), np.uint8).tobytes()


def _outcome(work: Callable[[], Result]) -> bytes:
    try:
        return pickle.dumps((work(), None))
    except (UatrError, OSError) as error:
        return pickle.dumps((None, str(error)))


def from_leader(work: Callable[[], Result]) -> Result:
    """Only the leader does `work`. Every process gets its result, or its refusal."""
    if jax.process_count() == 1:
        return work()
    result, refusal = pickle.loads(_broadcast(_outcome(work) if leading() else b"", leading()))
    if refusal is not None:
        raise UatrError(refusal)
    return result


def require_same(what: str, value: object) -> None:
    if jax.process_count() == 1:
        return
    differs = multihost_utils.process_allgather(np.bool_(from_leader(lambda: value) != value))
    if differs.any():
        raise UatrError(f"Process {differs.argmax()} does not have the same {what} as process 0.")
