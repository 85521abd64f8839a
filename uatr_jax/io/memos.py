"""Arrays that are slow to compute, kept in the cache."""

import zipfile
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from uatr_jax.io import files

Arrays = Mapping[str, Any]


def cached_arrays(folder: str, key: Any, compute: Callable[[], Arrays]) -> Arrays:
    """`key` is all that decides them, as JSON can hold it. A damaged file is made again."""
    memo = files.cache_dir(folder) / f"{files.fingerprint(key)}.npz"
    try:
        with memo.open("rb") as file, np.load(file) as stored:
            return dict(stored)
    except (FileNotFoundError, ValueError, EOFError, zipfile.BadZipFile):
        arrays = compute()
    with files.replacing(memo) as partial, partial.open("wb") as written:
        np.savez(written, **arrays)
    return arrays
