"""Compiles a kernel once for an installation, whatever state Numba's cache is in."""

import contextlib
import ctypes
import functools
import importlib
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.runtime import rtsys

from uatr_jax.errors import UatrError
from uatr_jax.io import files
from uatr_jax.ops.cpu import ahead, instruction_set

_config: Any = numba.config


@functools.cache
def _version() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    texts = [file.read_text(encoding="utf-8") for file in sources]
    return files.fingerprint([instruction_set(), texts])


class _Cache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Without first importing all that Numba can compile, which takes half a second."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """Without the closure, which pickles anew in each process. The name stands for the code."""
        return signature, codegen.magic_tuple()


def _compile(function: Any, signature: Any, cache: bool) -> Any:
    """`numba.cfunc`, with that cache."""
    options = {"error_model": "numpy", "_nrt": False}
    made: Any = CFunc(function, (signature.args, signature.return_type), {}, options)
    if cache:
        made._cache = _Cache(function)
    made.compile()
    return made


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
def _compiled(function: Any, signature: Any) -> Any:
    # Numba's cache watches only the function's own file, but it is named after the function.
    function.__qualname__ = f"{function.__name__}_{_version()}"
    # Numba raises RuntimeError if it finds no folder that it can write.
    unwritable = contextlib.suppress(OSError, RuntimeError, UatrError)
    with unwritable:
        return _through_cache(function, signature)
    with unwritable, _caching_in(files.cache_dir("kernels")):
        return _through_cache(function, signature)
    return _compile(function, signature, cache=False)


@functools.cache
class _Postponed:
    """Stands in for a kernel. Should it be called after all, it compiles the kernel first."""

    def __init__(self, function: Any, signature: Any) -> None:
        kind = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
        self._call = kind(lambda *given: kind(_compiled(function, signature).address)(*given))
        self.address = ctypes.cast(self._call, ctypes.c_void_p).value


def compiled(function: Any, signature: Any) -> Any:
    """A C function, kept in Numba's own cache, or else in ours, or else nowhere."""
    if ahead.postpones(f"{function.__module__.rpartition('.')[2]}.{function.__name__}"):
        return _Postponed(function, signature)
    return _compiled(function, signature)


def has_empty_cache() -> bool:
    """Whether Numba's own cache can be written, and holds no kernel but the self-test's."""
    try:
        folder = Path(FunctionCache(compiled).cache_path)
    except RuntimeError:
        return False
    cached = folder.glob(f"*{_version()}*")
    return all(file.name.startswith(("ffi.", ahead.SELF_TEST_KERNEL)) for file in cached)


def import_mending_cache(name: str) -> None:
    try:
        importlib.import_module(name)
    except (pickle.UnpicklingError, EOFError, RuntimeError):
        with _caching_in(files.cache_dir("kernels")):
            importlib.import_module(name)
