"""Settings of the whole process: those that a call borrows, and those that a command keeps."""

import contextlib
import ctypes
import dataclasses
import multiprocessing
import os
import platform
import threading
import warnings
from collections.abc import Iterator

import jax
from jax.experimental.compilation_cache import compilation_cache

from uatr_jax.errors import UatrError
from uatr_jax.io import files
from uatr_jax.ops import tuning
from uatr_jax.process import side_effects
from uatr_jax.process.console import say

# A heap can end up holding a reused block twice, which only a small one can afford.
MOST_REUSED_BYTES = 1.5e9
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_USUAL_MMAP_MAX = 65_536
# Left to itself, glibc hands a larger block back at once, and each step faults it in again.
_LARGEST_KEPT_BYTES = 2**25
_ON_GLIBC = platform.libc_ver()[0] == "glibc"


@dataclasses.dataclass
class _Process:
    tuned: bool = False
    calls: int = 0
    """The library calls in progress, on any thread. The last to end puts the settings back."""
    borrowed: contextlib.ExitStack = dataclasses.field(default_factory=contextlib.ExitStack)


_PROCESS, _LOCK = _Process(), threading.RLock()


def tune_process() -> None:
    """Tunes this process for training on a CPU, as the `train` and `sweep` commands do.

    The C allocator (glibc's) then keeps a step's scratch memory for the next step, and JAX runs
    CPU computations on the calling thread. This lasts as long as the process, and holds for all
    code in it: memory that is freed is reused, but not handed back to the system. No result
    changes. Call it before JAX computes anything, since JAX reads its setting only then.

    Example:
        >>> uatr_jax.tune_process()  # The first line of a training script.
    """
    if _ON_GLIBC:
        # glibc keeps large blocks only for the main thread, so steps must run there.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        _PROCESS.tuned = True
        fit_allocator(0)


def fit_allocator(scratch_bytes: int) -> None:
    """In a tuned process, has a step's scratch memory kept on the heap unless it is too large."""
    if _PROCESS.tuned:
        mappings = 0 if scratch_bytes <= MOST_REUSED_BYTES else _USUAL_MMAP_MAX
        ctypes.CDLL(None).mallopt(_M_MMAP_MAX, mappings)
    elif _ON_GLIBC and _LARGEST_KEPT_BYTES < scratch_bytes <= MOST_REUSED_BYTES:
        say("Steps this large are faster if a program starts with uatr_jax.tune_process().")


def _cache_flags() -> dict[str, object]:
    if jax.distributed.is_initialized():
        # Only process 0 writes a cache, and CPU hosts hang if one loads what another compiles.
        shared = tuning.current().hosts_share_compilations
        return {} if shared else {"jax_enable_compilation_cache": False}
    if jax.config.values["jax_compilation_cache_dir"]:
        return {}
    return {
        "jax_compilation_cache_dir": str(files.cache_dir("xla")),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }


@contextlib.contextmanager
def _caching_compilations() -> Iterator[None]:
    """Keeps compiled programs between runs, unless the user has a cache of their own."""
    flags = _cache_flags()
    before = {name: jax.config.values[name] for name in flags}

    def switch(values: dict[str, object]) -> None:
        for name, value in values.items():
            jax.config.update(name, value)
        if values:
            compilation_cache.reset_cache()  # JAX would keep the cache that it first opened.

    switch(flags)
    try:
        yield
    finally:
        switch(before)


def _borrow_settings() -> contextlib.ExitStack:
    with contextlib.ExitStack() as undo:
        undo.enter_context(side_effects.quiet_logging())
        undo.enter_context(_caching_compilations())
        undo.enter_context(warnings.catch_warnings())
        # Pillow warns of odd metadata, and of large images, which `read_image` limits itself.
        warnings.filterwarnings("ignore", module=r"PIL\.")
        # A progress bar's lock, or a worker, settles the method, and it can be set only once.
        if multiprocessing.get_start_method(allow_none=True) is None:
            undo.callback(multiprocessing.set_start_method, None, force=True)
        return undo.pop_all()


@contextlib.contextmanager
def library_call() -> Iterator[None]:
    """Has compilations cached and other libraries quiet, and then puts every setting back.

    It goes around each public entry point, as a decorator or in a `with`, and may be nested.
    """
    with _LOCK:
        if not _PROCESS.calls:
            _PROCESS.borrowed = _borrow_settings()
        _PROCESS.calls += 1
    try:
        yield
    finally:
        with _LOCK:
            _PROCESS.calls -= 1
            if not _PROCESS.calls:
                _PROCESS.borrowed.close()


def hold_for_call(block: contextlib.AbstractContextManager[None]) -> None:
    """Enters `block` until the `library_call` in progress ends. Outside one it is not entered."""
    with _LOCK:
        if _PROCESS.calls:
            _PROCESS.borrowed.enter_context(block)


@contextlib.contextmanager
def environment(**variables: str) -> Iterator[None]:
    """Sets environment variables for a while, as for a library that reads them at its import."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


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
