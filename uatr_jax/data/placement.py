"""Which memory a run's features go to."""

import os
from collections.abc import Sequence

import jax

from uatr_jax.config import TrainSettings
from uatr_jax.data.feature_tables import Layout
from uatr_jax.process import threads

CPU_BUDGET_BYTES = 2e9
# Left free on an accelerator for the front end, for evaluation, and for gaps between arrays.
SPARE_SHARE, SPARE_BYTES = 0.05, 0.5e9
HOST_SHARE, MOST_HOST_BYTES = 0.25, 8e9


def device_limit() -> int | None:
    """The bytes that JAX may use on each accelerator. A CPU states none."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def room_beside(training_bytes: float, limit: float) -> float:
    return (1 - SPARE_SHARE) * limit - SPARE_BYTES - training_bytes


def _host_budget() -> float:
    """A process with some of the cores, such as a sweep's worker, has that share of the memory."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    own = memory * threads.CORES / (os.cpu_count() or 1)
    return min(HOST_SHARE * own, MOST_HOST_BYTES)


def choose(
    layouts: Sequence[Layout], examples: int, train: TrainSettings, training_bytes: float
) -> list[str]:
    """`device`, `host` or `file` for each table, the first of which has the first choice.

    Training itself needs `training_bytes` of each device.
    """
    if limit := device_limit():
        device, host = room_beside(training_bytes, limit), _host_budget()
    else:  # A CPU's memory is the host's, and is not counted twice.
        device, host = CPU_BUDGET_BYTES / jax.local_device_count(), 0
    if train.feature_memory_gb is not None:
        device = train.feature_memory_gb * 1e9
    if train.host_memory_gb is not None:
        host = train.host_memory_gb * 1e9
    places = []
    for layout in layouts:
        needed = examples * layout.row_bytes
        if needed / layout.devices <= device:
            places.append("device")
            device -= needed / layout.devices
        elif needed <= host:
            places.append("host")
            host -= needed
        else:
            places.append("file")
    return places


def describe(what: str, place: str, layout: Layout, examples: int) -> str:
    on_devices = "on the devices" if layout.devices > 1 else "on the device"
    where = {
        "device": on_devices if device_limit() else "in memory",
        "host": "in the host's memory",
        "file": "in a file in the cache",
    }
    bits, gigabytes = 16 if layout.packing else 32, examples * layout.row_bytes / 1e9
    return f"{what} are kept {where[place]} ({gigabytes:.2f} GB, {bits} bits)"
