"""The cache folder, and writes that a kill cannot leave half done."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs

from uatr_jax.errors import Busy, FileError

PARTIAL = ".partial"


def cache_dir(*parts: str) -> Path:
    """A folder of things that can be made again. `UATR_JAX_CACHE` moves it."""
    root = os.environ.get("UATR_JAX_CACHE") or platformdirs.user_cache_dir("uatr-jax")
    folder = Path(root, *parts).expanduser().absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write, which replaces `path` only once it is whole and on disk."""
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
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
