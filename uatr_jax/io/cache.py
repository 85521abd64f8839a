"""Folders of the cache that hold only the files used last."""

import contextlib
from pathlib import Path

from uatr_jax.io import files

MOST_KEPT = 8


def keep(path: Path, content: bytes) -> None:
    """Makes room by deleting the files that were touched longest ago, and what kills have left."""
    used = {}
    for other in path.parent.iterdir():
        with contextlib.suppress(FileNotFoundError):  # Another process has deleted it.
            used[other] = other.stat().st_mtime_ns
    for other in sorted(used, key=used.__getitem__, reverse=True)[MOST_KEPT - 1 :]:
        other.unlink(missing_ok=True)
    with files.replacing(path) as partial:
        partial.write_bytes(content)
