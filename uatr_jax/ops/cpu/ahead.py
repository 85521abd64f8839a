"""Has a second process fill Numba's cache, the first time that an installation trains.

Numba holds the interpreter's lock, so a thread could not compile while this process computes
features and traces. Nothing depends on the other process: what it has not cached is compiled here.
"""

import contextlib
import gc
import os
import subprocess
import sys
from collections.abc import Iterator

from uatr_jax.ops import cpu
from uatr_jax.process import threads

SELF_TEST_KERNEL = "conv_loops.convolve"

_helper: subprocess.Popen[bytes] | None = None
_asked: list[str] = []
_is_postponing = False


def _ask(name: str) -> None:
    if _helper and _helper.stdin and name not in _asked:
        _asked.append(name)
        with contextlib.suppress(BrokenPipeError):
            _helper.stdin.write(f"{name}\n".encode())


def _stop() -> None:
    global _helper
    helper, _helper = _helper, None
    if helper:
        helper.kill()
        helper.communicate()


def _start() -> None:
    global _helper
    from uatr_jax.ops.cpu import compiling

    if compiling.has_empty_cache():
        _helper = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as ahead; ahead.serve()"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "JAX_PLATFORMS": "cpu"},
        )
        _ask(SELF_TEST_KERNEL)


@contextlib.contextmanager
def compiling_ahead() -> Iterator[None]:
    """Starts the other process if nothing is cached. It ends with this block, or with its work."""
    try:
        if cpu.instruction_set() and threads.CORES > 1 and not _asked:
            _start()
    except Exception:
        cpu.signature()  # It refuses a mistyped switch, and explains a Numba that does not work.
    try:
        yield
    finally:
        _stop()


def wait_for_self_test_kernel() -> None:
    if _helper and _helper.stdout:
        _helper.stdout.read()  # It closes this once it has cached its first kernel.


def postpones(name: str) -> bool:
    """Whether this kernel is left to the other process for now."""
    if _is_postponing and _helper:
        _ask(name)
        return True
    return False


@contextlib.contextmanager
def postponing() -> Iterator[None]:
    """For tracing and compiling a program, neither of which runs its kernels."""
    global _is_postponing
    cpu.signature()
    _is_postponing = True
    try:
        yield
    finally:
        _is_postponing = False
    # From the far end of the other process's queue, until the two meet.
    postponed = [name for name in reversed(_asked) if name in cpu.in_use]
    cpu.register([*postponed, *cpu.in_use])
    _stop()


def serve() -> None:
    """The other process. It reads the names of kernels until this one ends."""
    gc.disable()
    for line in sys.stdin:
        cpu.register([line.strip()])
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
