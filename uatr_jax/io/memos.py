"""Arrays that are slow to compute, kept in the cache."""

import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from uatr_jax.io import files

Arrays = Mapping[str, Any]


def _file(folder: str, key: Any) -> Path:
    return files.cache_dir(folder) / f"{files.fingerprint(key)}.npz"


def recall(folder: str, key: Any) -> Arrays | None:
    """None if they are missing or damaged. `key` is all that decides them, as JSON can hold it."""
    try:
        with _file(folder, key).open("rb") as file, np.load(file) as stored:
            return dict(stored)
    except (FileNotFoundError, ValueError, EOFError, zipfile.BadZipFile):
        return None


def keep(folder: str, key: Any, arrays: Arrays) -> None:
    with files.replacing(_file(folder, key)) as partial, partial.open("wb") as written:
        np.savez(written, **arrays)


def cached_arrays(folder: str, key: Any, compute: Callable[[], Arrays]) -> Arrays:
    if (arrays := recall(folder, key)) is None:
        keep(folder, key, arrays := compute())
    return arrays
