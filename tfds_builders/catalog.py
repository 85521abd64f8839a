"""What a dataset's names and tables say about its recordings or images, before any is read."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Mapping
from pathlib import Path

from uatr_jax import tables
from uatr_jax.errors import UatrError, bullets

TABLES = Path(__file__).with_name("tables")


class Spellings(dict[str, str]):
    """Gives names that differ only in case or spacing the first spelling seen."""

    def __init__(self, key: Callable[[str], str] = str.casefold) -> None:
        self._key = key

    def of(self, name: str) -> str:
        return self.setdefault(self._key(tables.tidy(name)), tables.tidy(name))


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
    date: str = ""
    """YYYYMMDD, where the dataset tells it."""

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

    not_renamed: list[str] = dataclasses.field(default_factory=list)
    """Keys of `data.rename` that name no class here."""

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
        self.not_renamed = sorted(names.keys() - present)
        if names:
            self.relabel(lambda label: names.get(label, label))

    def describe_left_out(self) -> list[str]:
        return [
            f"Left out, {reason} ({len(names):,}): {', '.join(sorted(set(names))[:3])}"
            + (", ..." if len(set(names)) > 3 else "")
            for reason, names in self.left_out.items()
            if names
        ]


def require_files(catalog: Catalog, expected: str) -> Catalog:
    if not catalog.recordings and not catalog.faults:
        refusal = f"No {catalog.noun}s in {catalog.root}. Expected {expected}"
        raise UatrError(refusal + bullets(catalog.describe_left_out()))
    return catalog
