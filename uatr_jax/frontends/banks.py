"""librosa's filter banks, kept in the cache: importing `librosa.filters` takes over a second."""

import functools
import warnings
from importlib import metadata
from typing import Any

import librosa
import numpy as np

from uatr_jax.errors import UatrError
from uatr_jax.io.memos import Arrays, cached_arrays
from uatr_jax.ops.signal import import_compiling


def _call(name: str, arguments: dict[str, Any]) -> Arrays:
    if name == "chroma":
        import_compiling("librosa.util.utils")
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        result = getattr(librosa.filters, name)(**arguments)
    first, *others = result if isinstance(result, tuple) else [result]
    cautions = [str(one.message) for one in caught if one.category is UserWarning]
    return {"first": first, "others": np.array(others), "cautions": np.array(cautions, str)}


def from_librosa(name: str, **arguments: Any) -> tuple[Any, ...]:
    """The results of `librosa.filters.NAME(**arguments)`, and its warnings."""
    compute = functools.partial(_call, name, arguments)
    key = {word: np.asarray(value).tolist() for word, value in arguments.items()}
    try:
        kept = cached_arrays("filters", [metadata.version("librosa"), name, key], compute)
    except UatrError:  # A front end needs no cache that can be written.
        kept = compute()
    for caution in kept["cautions"]:
        warnings.warn(str(caution), stacklevel=2)
    return kept["first"], *kept["others"]
