"""What a dataset's names and tables say about its recordings or images, before any is read."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from uatr_jax import tables
from uatr_jax.errors import UatrError, bullets

TABLES = Path(__file__).with_name("tables")


class Spellings(dict[str, str]):
    """Gives names that differ only in case or spacing the first spelling seen."""

    def __init__(self, key: Callable[[str], str] = str.casefold) -> None:
        self._key = key

    def of(self, name: str) -> str:
        return self.setdefault(self._key(tables.tidy(name)), tables.tidy(name))


def group_key(name: str) -> str:
    """Equal for the ways of typing one vessel, such as `Tug-7` and `tug 7`, or `007` and `7`."""
    name = tables.tidy(name)
    return name.lstrip("0") if name.isdecimal() else re.sub("[-_ ]+", " ", name.casefold())


class Span(NamedTuple):
    """A labelled stretch of a recording."""

    start_s: float
    end_s: float | None
    """None for one clip, whatever its length."""
    label: str

    @property
    def last_s(self) -> float:
        """The latest time that is known to be in it."""
        return self.end_s or self.start_s

    def clip_starts(self, sample_rate: int, clip_samples: int, samples: int) -> range:
        """Of the back-to-back clips that lie within it, and within a file of `samples`."""
        start = round(self.start_s * sample_rate)
        # Rounding both ends must not cost a span of exactly one clip its clip.
        length = round((self.end_s - self.start_s) * sample_rate) if self.end_s else clip_samples
        return range(start, min(start + length, samples) - clip_samples + 1, clip_samples)


@dataclasses.dataclass(frozen=True)
class Annotation:
    labels: tuple[str, ...]
    boxes: tuple[tuple[float, ...], ...]
    size: tuple[float, float] | None = None
    """The width and height that the boxes were drawn on, where stated."""
    relative: bool = False
    """Whether the boxes are shares of the image's sides, rather than pixels."""
    difficult: tuple[tuple[float, ...], ...] = ()
    """Further boxes, which count neither as targets nor as background."""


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
    date: str = ""
    """YYYYMMDD, where the dataset tells it."""
    spans: tuple[Span, ...] = ()
    """If any, the only stretches to use, in order. Their labels stand in place of `label`."""

    @property
    def labels(self) -> tuple[str, ...]:
        if self.annotation:
            return self.annotation.labels
        return tuple(span.label for span in self.spans) or (self.label,)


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

    not_renamed: list[str] = dataclasses.field(default_factory=list)
    """Keys of `data.rename` that name no class here."""
    flagged: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    """What is amiss with each file that is used all the same."""
    notes: list[str] = dataclasses.field(default_factory=list)
    """What else the user should know of how the data were read."""
    literal: bool = False
    """Whether names, tables, boxes and pixels are taken at face value, as a stored run may need."""

    def relabel(self, new_label: Callable[[str], str | None]) -> None:
        """A box whose new label is None is dropped."""
        for index, one in enumerate(self.recordings):
            if not one.annotation:
                label = new_label(one.label) or ""
                spans = tuple(
                    span._replace(label=new_label(span.label) or "") for span in one.spans
                )
                self.recordings[index] = dataclasses.replace(one, label=label, spans=spans)
                continue
            labels = list(map(new_label, one.labels))
            boxes = tuple(itertools.compress(one.annotation.boxes, labels))
            kept = dataclasses.replace(
                one.annotation, labels=tuple(filter(None, labels)), boxes=boxes
            )
            self.recordings[index] = dataclasses.replace(one, annotation=kept)

    def rename(self, names: Mapping[str, str]) -> None:
        present = {label for one in self.recordings for label in one.labels}
        self.not_renamed = sorted(names.keys() - present)
        if names:
            self.relabel(lambda label: names.get(label, label))

    def describe_left_out(self) -> list[str]:
        """Lines on what was left out, on flagged files, and any other notes."""
        lines = [
            f"Left out, {reason} ({len(names):,}): {_first_few(sorted(set(names)))}"
            for reason, names in self.left_out.items()
            if names
        ]
        flagged = [f"{name} ({'; '.join(flags)})" for name, flags in self.flagged.items() if flags]
        if flagged:
            lines.append(f"Flagged ({len(flagged):,}): {_first_few(flagged)}")
        return lines + self.notes


def _first_few(names: list[str]) -> str:
    return ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")


def require_files(catalog: Catalog, expected: str) -> Catalog:
    if not catalog.recordings and not catalog.faults:
        refusal = f"No {catalog.noun}s in {catalog.root}. Expected {expected}"
        raise UatrError(refusal + bullets(catalog.describe_left_out()))
    return catalog
