"""The cache folder, and writes that a kill cannot leave half done."""

import contextlib
import errno
import hashlib
import json
import os
import threading
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs

from uatr_jax.errors import Busy, FileError, UatrError

PARTIAL = ".partial"
_MOVE_CACHE = "Set UATR_JAX_CACHE to a folder that you can write to."


def _cache_root() -> Path:
    root = os.environ.get("UATR_JAX_CACHE") or platformdirs.user_cache_dir("uatr-jax")
    return Path(root).expanduser().absolute()


def cache_dir(*parts: str) -> Path:
    """A folder of things that can be made again. `UATR_JAX_CACHE` moves it."""
    folder = _cache_root().joinpath(*parts)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    except OSError as error:
        raise UatrError(f"Cannot write to {folder}: {error.strerror}. {_MOVE_CACHE}") from None
    return folder


def explain(error: OSError) -> str:
    """The system's message, with the remedy where there is one."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return (
            f"{error}. Free some space, and run the same command again. The cache, "
            f"{_cache_root()}, can be deleted, or moved with UATR_JAX_CACHE."
        )
    if error.errno not in (errno.EACCES, errno.EROFS) or not isinstance(error.filename, str):
        return str(error)
    if Path(error.filename).is_relative_to(_cache_root()):
        return f"{error}. {_MOVE_CACHE}"
    return f"{error}. Choose another place, or change the permissions of this one."


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write, which replaces `path` only once it is whole and on disk."""
    partial = path.with_name(f".{path.name}.{os.getpid()}-{threading.get_native_id()}{PARTIAL}")
    try:
        yield partial
        with partial.open("rb") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(path: Path, refusal: str) -> Iterator[None]:
    """Holds a lock that the system frees however the process ends, or raises `Busy`."""
    import filelock  # Slow to import.

    try:
        held = filelock.FileLock(path).acquire(blocking=False)
    except filelock.Timeout:
        raise Busy(refusal) from None
    with held:
        yield


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def fingerprint(value: Any) -> str:
    """A short name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def checksum(path: Path) -> int:
    """CRC-32, which is quick enough to take of every recording in a scan."""
    value = 0
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            value = zlib.crc32(block, value)
    return value


def refuse_placeholder(path: Path, expected: str) -> None:
    with path.open("rb") as raw:
        start = raw.read(64)
    if not start:
        raise FileError(path, "the file is empty")
    if start.startswith(b"version https://git-lfs"):
        raise FileError(path, f"a Git LFS pointer, not {expected}; run `git lfs pull`")


def stamp(path: Path) -> list[int]:
    """Changes when the file does, even if its size and modification time are put back."""
    try:
        status = path.stat()
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
