"""Settings of the process that training's speed rests on."""

import contextlib
import ctypes
import platform
from collections.abc import Iterator

import jax

from uatr_jax import files
from uatr_jax.errors import UatrError
from uatr_jax.ops import tuning

# A heap can end up holding a reused block twice, which only a small one can afford.
MOST_REUSED_BYTES = 1.5e9
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def reuse_freed_memory(scratch_bytes: int = 0) -> None:
    """Stops glibc from handing a step's scratch memory back to the system after every step.

    Faulting it in again takes a quarter of a CPU step. glibc keeps large blocks only for the main
    thread, so steps must run there; JAX reads that setting at its first computation.
    """
    if platform.libc_ver()[0] == "glibc":
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        ctypes.CDLL(None).mallopt(_M_MMAP_MAX, 0 if scratch_bytes <= MOST_REUSED_BYTES else 65_536)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def cache_compilations() -> None:
    """Keeps compiled programs between runs, unless the user has a cache of their own."""
    if jax.distributed.is_initialized():
        # Only process 0 writes a cache, and CPU hosts hang if one loads what another compiles.
        if not tuning.current().hosts_share_compilations:
            jax.config.update("jax_enable_compilation_cache", False)
    elif not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(files.cache_dir("xla")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@contextlib.contextmanager
def explaining_exhausted_memory() -> Iterator[None]:
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise UatrError(
            "The device ran out of memory. Lower --config.train.batch_size or "
            "--config.frontend.image_size, or keep the features off it with "
            "--config.train.feature_memory_gb=0."
        ) from error
