"""Compiles a kernel once for an installation, whatever state Numba's cache is in."""

import contextlib
import functools
import importlib
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache

from uatr_jax.errors import UatrError
from uatr_jax.io import files
from uatr_jax.ops.cpu import instruction_set

_config: Any = numba.config


@functools.cache
def _version() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    texts = [file.read_text(encoding="utf-8") for file in sources]
    return files.fingerprint([instruction_set(), texts])


def _compile(function: Any, signature: Any, cache: bool) -> Any:
    return numba.cfunc(signature, cache=cache, error_model="numpy", _nrt=False)(function)  # type: ignore[call-arg]


def _through_cache(function: Any, signature: Any) -> Any:
    try:
        return _compile(function, signature, cache=True)
    except Exception:  # Unpickling a damaged file can raise anything.
        FunctionCache(function).flush()
        return _compile(function, signature, cache=True)


@contextlib.contextmanager
def _caching_in(folder: Path) -> Iterator[None]:
    before, _config.CACHE_DIR = _config.CACHE_DIR, str(folder)
    try:
        yield
    finally:
        _config.CACHE_DIR = before


@functools.cache  # Which also keeps the code alive.
def compiled(function: Any, signature: Any) -> Any:
    """A C function, kept in Numba's own cache, or else in ours, or else nowhere."""
    # Numba's cache watches only the function's own file, but it is named after the function.
    function.__qualname__ = f"{function.__name__}_{_version()}"
    # Numba raises RuntimeError if it finds no folder that it can write.
    unwritable = contextlib.suppress(OSError, RuntimeError, UatrError)
    with unwritable:
        return _through_cache(function, signature)
    with unwritable, _caching_in(files.cache_dir("kernels")):
        return _through_cache(function, signature)
    return _compile(function, signature, cache=False)


def import_mending_cache(name: str) -> None:
    try:
        importlib.import_module(name)
    except (pickle.UnpicklingError, EOFError, RuntimeError):
        with _caching_in(files.cache_dir("kernels")):
            importlib.import_module(name)
