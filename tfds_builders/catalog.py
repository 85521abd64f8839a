"""What a dataset's names and tables say about its recordings, before any is read."""

import collections
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path

import soundfile

from uatr_jax.errors import UatrError, bullets

TABLES = Path(__file__).with_name("tables")

# The last few cannot be decoded. Counting them as audio gets them refused by name, not passed by.
AUDIO_SUFFIXES = {
    f".{name.lower()}"
    for name in (
        *(soundfile.available_formats().keys() - {"RAW", "MAT4", "MAT5", "HTK"}),
        *("aif", "aifc", "bwf", "oga", "opus", "snd", "sph", "wave"),
        *("aac", "m4a", "wma"),
    )
}


@dataclasses.dataclass(frozen=True)
class Recording:
    source: str
    """Its path from the catalog's root."""
    label: str
    groups: tuple[str, ...] = ()
    """Every vessel that it may be; recordings that share one stay together."""
    identified: bool = True
    """False where its vessel is unknown, so that `groups` is only the best that can be done."""


@dataclasses.dataclass
class Catalog:
    root: Path
    unit: str
    """What a group is, such as "vessel"."""
    recordings: list[Recording] = dataclasses.field(default_factory=list)
    left_out: dict[str, list[str]] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(list)
    )
    """Names, under the reason for leaving them out."""

    def describe_left_out(self) -> list[str]:
        return [
            f"Left out, {reason} ({len(names):,}): {', '.join(sorted(set(names))[:3])}"
            + (", ..." if len(set(names)) > 3 else "")
            for reason, names in self.left_out.items()
        ]


def is_audio(file: Path) -> bool:
    return file.suffix.lower() in AUDIO_SUFFIXES


def _raise(error: OSError) -> None:
    raise error


def walk(root: Path) -> Iterator[Path]:
    """Files below `root`, relative to it and in a fixed order, less what systems leave behind."""
    if not root.is_dir():
        raise UatrError(f"data.path must be a folder, and {root} is a file. Unpack it if need be.")
    root = root.resolve()
    for folder, subfolders, files in os.walk(root, onerror=_raise, followlinks=True):
        here = Path(folder)
        above = {parent.resolve() for parent in (here, *here.parents)}
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not name.startswith((".", "__MACOSX", "@eaDir"))
            and (here / name).resolve() not in above  # A link back up would never end.
        )
        for name in sorted(files):
            if name != name.encode(errors="replace").decode():
                raise UatrError(f"The name {str(here / name)!a} is not UTF-8; rename the file.")
            if not name.startswith(".") and name.lower() not in ("thumbs.db", "desktop.ini"):
                yield here.relative_to(root) / name


def require_recordings(catalog: Catalog, expected: str) -> Catalog:
    if not catalog.recordings:
        refusal = f"No recordings in {catalog.root}. Expected {expected}"
        raise UatrError(refusal + bullets(catalog.describe_left_out()))
    return catalog
