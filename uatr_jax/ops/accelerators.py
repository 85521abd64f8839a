"""This host's GPUs or TPU chips, found and shared out without taking hold of them."""

import functools
import importlib.metadata
import importlib.util
import json
import os
import subprocess
import sys
from typing import NamedTuple

from uatr_jax.errors import UatrError

# What JAX takes of a GPU's memory unless it is told otherwise.
MEMORY_FRACTION = 0.75
_FIRST_TPU_PORT = 8476
# A TPU before v4 shows each of a chip's two cores as a device.
_SURVEY = """
import json, jax
chips = {str(getattr(one, "coords", one.id)): one for one in jax.local_devices()}
one = jax.local_devices()[0]
limit = (one.memory_stats() or {}).get("bytes_limit", 0)
print(json.dumps([one.platform, one.device_kind, len(chips), limit]))
"""


class Accelerators(NamedTuple):
    platform: str = "cpu"
    kind: str = "cpu"
    number: int = 0
    bytes_each: int = 0


def _has_plugin() -> bool:
    plugins = importlib.metadata.entry_points(group="jax_plugins")
    return bool(plugins or importlib.util.find_spec("libtpu"))


@functools.cache
def find() -> Accelerators:
    """Asks JAX in another process, since this one would then keep the devices to itself."""
    if os.environ.get("JAX_PLATFORMS") == "cpu" or not _has_plugin():
        return Accelerators()
    asked = subprocess.run(
        [sys.executable, "-c", _SURVEY],
        env=os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
        capture_output=True,
        text=True,
    )
    if asked.returncode:  # Whoever uses JAX next meets the same fault, and reports it.
        return Accelerators()
    found = Accelerators(*json.loads(asked.stdout.splitlines()[-1]))
    return Accelerators() if found.platform == "cpu" else found


def check_sharing(slots: int) -> None:
    if slots > 1 and (found := find()).platform == "tpu" and slots > found.number:
        raise UatrError(f"Workers cannot share a TPU chip. Use --workers={found.number} or fewer.")


def share_for(slot: int, slots: int) -> dict[str, str]:
    """Environment variables that give one of `slots` processes a device of its own.

    Where processes outnumber GPUs, those on one GPU divide its memory. A lone process has them all.
    """
    if slots == 1 or not (found := find()).number:
        return {}
    own = slot % found.number
    if found.platform == "tpu":
        port = _FIRST_TPU_PORT + slot
        return {
            "TPU_VISIBLE_CHIPS": _visible("TPU_VISIBLE_CHIPS", own),
            "TPU_CHIPS_PER_PROCESS_BOUNDS": "1,1,1",
            "TPU_PROCESS_BOUNDS": "1,1,1",
            "TPU_PROCESS_PORT": str(port),
            "TPU_PROCESS_ADDRESSES": f"localhost:{port}",
            "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
        }
    whole = float(os.environ.get("XLA_PYTHON_CLIENT_MEM_FRACTION", MEMORY_FRACTION))
    sharers = len(range(own, slots, found.number))
    return {
        "CUDA_VISIBLE_DEVICES": _visible("CUDA_VISIBLE_DEVICES", own),
        "XLA_PYTHON_CLIENT_MEM_FRACTION": f"{whole / sharers:.3f}",
    }


def _visible(variable: str, index: int) -> str:
    """The name of a device among those that the user, or Slurm, has allowed."""
    allowed = os.environ.get(variable)
    return allowed.split(",")[index].strip() if allowed else str(index)
