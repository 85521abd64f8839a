"""Arrays that are slow to compute, kept in the cache."""

import hashlib
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from uatr_jax.io import files

Arrays = Mapping[str, Any]


def _file(folder: str, key: Any) -> Path:
    return files.cache_dir(folder) / f"{files.fingerprint(key)}.npz"


def _read(path: Path) -> Arrays | None:
    try:
        with path.open("rb") as file, np.load(file) as stored:
            return dict(stored)
    except (FileNotFoundError, ValueError, EOFError, zipfile.BadZipFile):
        return None


def recall(folder: str, key: Any) -> Arrays | None:
    """None if they are missing or damaged. `key` is all that decides them, as JSON can hold it."""
    return _read(_file(folder, key))


def recall_all(folder: str) -> Iterator[Arrays]:
    """All that is kept in a folder and is whole, one file at a time."""
    return filter(None, map(_read, sorted(files.cache_dir(folder).glob("*.npz"))))


def digest(*contents: str | np.ndarray) -> str:
    """A key for what is too large for JSON, such as a program's text and its weights."""
    running = hashlib.sha256()
    for one in contents:
        running.update(one.encode() if isinstance(one, str) else np.ascontiguousarray(one).data)
    return running.hexdigest()


def keep(folder: str, key: Any, arrays: Arrays) -> None:
    with files.replacing(_file(folder, key)) as partial, partial.open("wb") as written:
        np.savez(written, **arrays)


def cached_arrays(folder: str, key: Any, compute: Callable[[], Arrays]) -> Arrays:
    if (arrays := recall(folder, key)) is None:
        keep(folder, key, arrays := compute())
    return arrays
