"""What a dataset's names and tables say about its recordings or images, before any is read."""

import collections
import dataclasses
import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import soundfile

from uatr_jax import images, tables
from uatr_jax.errors import UatrError, bullets, unknown_choice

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


class Spellings(dict[str, str]):
    """Gives names that differ only in case or spacing the first spelling seen."""

    def __init__(self, ignoring: str = "") -> None:
        self._ignored = str.maketrans("", "", ignoring)

    def of(self, name: str) -> str:
        name = tables.tidy(name)
        return self.setdefault(name.casefold().translate(self._ignored), name)


@dataclasses.dataclass(frozen=True)
class Annotation:
    labels: tuple[str, ...]
    boxes: tuple[tuple[float, ...], ...]
    size: tuple[float, float] | None = None
    """The width and height that the boxes were drawn on, where stated."""
    relative: bool = False
    """Whether the boxes are shares of the image's sides, rather than pixels."""


@dataclasses.dataclass(frozen=True)
class Recording:
    """One file of sound, or one image."""

    source: str
    """Its path from the catalog's root."""
    label: str
    groups: tuple[str, ...] = ()
    """Every vessel that it may be; recordings that share one stay together."""
    identified: bool = True
    """False where its vessel is unknown, so that `groups` is only the best that can be done."""
    annotation: Annotation | None = None
    """An image's boxes, whose labels stand in place of `label`."""

    @property
    def labels(self) -> tuple[str, ...]:
        return self.annotation.labels if self.annotation else (self.label,)


@dataclasses.dataclass
class Catalog:
    root: Path
    unit: str
    """What a group is, such as "vessel"."""
    noun: str = "recording"
    recordings: list[Recording] = dataclasses.field(default_factory=list)
    left_out: dict[str, list[str]] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(list)
    )
    """Names, under the reason for leaving them out."""
    faults: dict[str, str] = dataclasses.field(default_factory=dict)
    """Why each unreadable box file is so."""

    def relabel(self, new_label: Callable[[str], str | None]) -> None:
        """A box whose new label is None is dropped."""
        for index, one in enumerate(self.recordings):
            if not one.annotation:
                self.recordings[index] = dataclasses.replace(one, label=new_label(one.label) or "")
                continue
            labels = list(map(new_label, one.labels))
            boxes = tuple(itertools.compress(one.annotation.boxes, labels))
            kept = dataclasses.replace(
                one.annotation, labels=tuple(filter(None, labels)), boxes=boxes
            )
            self.recordings[index] = dataclasses.replace(one, annotation=kept)

    def rename(self, names: Mapping[str, str]) -> None:
        present = {label for one in self.recordings for label in one.labels}
        if unknown := names.keys() - present:
            raise UatrError(f"data.rename: {unknown_choice('class', min(unknown), present)}")
        if names:
            self.relabel(lambda label: names.get(label, label))

    def describe_left_out(self) -> list[str]:
        return [
            f"Left out, {reason} ({len(names):,}): {', '.join(sorted(set(names))[:3])}"
            + (", ..." if len(set(names)) > 3 else "")
            for reason, names in self.left_out.items()
            if names
        ]


def is_audio(file: Path) -> bool:
    return file.suffix.lower() in AUDIO_SUFFIXES


def is_image(file: Path) -> bool:
    return file.suffix.lower() in images.SUFFIXES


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


def require_files(catalog: Catalog, expected: str) -> Catalog:
    if not catalog.recordings and not catalog.faults:
        refusal = f"No {catalog.noun}s in {catalog.root}. Expected {expected}"
        raise UatrError(refusal + bullets(catalog.describe_left_out()))
    return catalog
