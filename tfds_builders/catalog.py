"""What a dataset's names and tables say about its recordings or images, before any is read."""

import collections
import dataclasses
import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from uatr_jax.config import DataSettings
from uatr_jax.errors import UatrError, bullets
from uatr_jax.io.tables import Spellings, group_key

TABLES = Path(__file__).with_name("tables")

Boxes = tuple[tuple[float, ...], ...]


class Span(NamedTuple):
    """A labelled stretch of a recording.

    Args:
        start_s: seconds from the start of the file.
        end_s: likewise, or None for one clip, whatever its length.
        label: a class, or several as `ferry;tug`. A blank one is neither example nor background.

    Example:
        >>> from tfds_builders import Recording, Span
        >>> Recording("0301.wav", "", spans=(Span(12, 95, "tug"), Span(200, 260, "ferry"))).labels
        ('tug', 'ferry')
    """

    start_s: float
    end_s: float | None
    label: str


@dataclasses.dataclass(frozen=True)
class Annotation:
    """The boxes on one image.

    Args:
        labels: the class of each box.
        boxes: each as `xmin, ymin, xmax, ymax`, in pixels unless `relative`.
        size: the width and height that the boxes were drawn on, where stated.
        relative: whether the boxes are shares of the image's sides.
        difficult: further boxes, which count neither as targets nor as background.
        outlined: whether boxes were fitted around polygons or turned boxes, so may overhang.
        difficult_labels: those of the `difficult` boxes, so that they can go with their class.

    Example:
        >>> from tfds_builders import Annotation, Recording
        >>> wreck = Annotation(("ship",), ((40, 25, 130, 90),))
        >>> Recording("line12.png", "", annotation=wreck).labels
        ('ship',)
    """

    labels: tuple[str, ...]
    boxes: Boxes
    size: tuple[float, float] | None = None
    relative: bool = False
    difficult: Boxes = ()
    outlined: bool = False
    difficult_labels: tuple[str, ...] = ()

    def relabelled(self, new_label: Callable[[str], str | None]) -> "Annotation":
        """Without the boxes that have no new label."""

        def kept(labels: Sequence[str], boxes: Boxes) -> tuple[tuple[str, ...], Boxes]:
            renamed = list(map(new_label, labels))
            stays = [label is not None for label in renamed] or [True] * len(boxes)
            names = tuple(label for label in renamed if label is not None)
            return names, tuple(itertools.compress(boxes, stays))

        labels, boxes = kept(self.labels, self.boxes)
        others, difficult = kept(self.difficult_labels, self.difficult)
        return dataclasses.replace(
            self, labels=labels, boxes=boxes, difficult_labels=others, difficult=difficult
        )


@dataclasses.dataclass(frozen=True)
class Recording:
    """One file of sound, or one image.

    Args:
        source: its path from the catalog's root.
        label: its class, or several as `ferry;tug`. It may be blank if it has spans or boxes.
        groups: every vessel that it may be. Recordings that share one stay together.
        identified: False if its vessel is unknown, so that `groups` is only the best guess.
        annotation: an image's boxes, whose labels stand in place of `label`.
        date: YYYYMMDD, where the dataset tells it.
        spans: if any, the only stretches to use. Their labels stand in place of `label`.
        ties: names that it shares with the other files of one recording, which stay together.

    Example:
        >>> from tfds_builders import Recording
        >>> Recording("tug_raven_0301.wav", "tug", groups="raven").groups
        ('raven',)
    """

    source: str
    label: str
    groups: tuple[str, ...] = ()
    identified: bool = True
    annotation: Annotation | None = None
    date: str = ""
    spans: tuple[Span, ...] = ()
    ties: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        """Takes a path, a number or one group's name, as a user's own builder may give them."""
        groups: Any = self.groups
        if not isinstance(groups, tuple | list):
            groups = () if groups in (None, "") else (groups,)
        object.__setattr__(self, "source", os.fspath(self.source))
        object.__setattr__(self, "label", str(self.label))
        object.__setattr__(self, "groups", tuple(map(str, groups)))

    @property
    def labels(self) -> tuple[str, ...]:
        if self.annotation:
            return self.annotation.labels
        return tuple(filter(None, [span.label for span in self.spans] or [self.label]))

    @property
    def is_timed(self) -> bool:
        """Whether it is labelled by its spans, of which a recording without a label has none."""
        return not self.annotation and bool(self.spans or not self.label)

    def relabelled(self, new_label: Callable[[str], str | None]) -> "Recording | None":
        """Without what has no new label. A scene that loses all its boxes is an empty scene."""
        if self.annotation:
            return dataclasses.replace(self, annotation=self.annotation.relabelled(new_label))
        if not self.is_timed:
            label = new_label(self.label)
            return dataclasses.replace(self, label=label) if label else None
        spans = tuple(
            span._replace(label=span.label and (new_label(span.label) or "")) for span in self.spans
        )
        first = next((span.label for span in spans if span.label), "")
        return dataclasses.replace(self, label=first, spans=spans)


@dataclasses.dataclass
class Catalog:
    """The files of a dataset, as a builder lists them before any is read.

    Args:
        root: the folder from which each recording's `source` starts.
        unit: what a group is, such as "vessel".
        noun: what a file is, which the builder sets.
        recordings: the files, with their labels and groups.

    Example:
        >>> from pathlib import Path
        >>> from tfds_builders import Catalog, Recording
        >>> catalog = Catalog(Path("harbour"), unit="vessel")
        >>> catalog.recordings.append(Recording("0301.wav", "tug", groups=["raven"]))
        >>> catalog.left_out["too windy"].append("0302.wav")
        >>> catalog.describe_left_out()
        ['Left out, too windy (1): 0302.wav']
    """

    root: Path
    unit: str
    noun: str = "recording"
    recordings: list[Recording] = dataclasses.field(default_factory=list)
    left_out: dict[str, list[str]] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(list)
    )
    """Names, under the reason for leaving them out."""
    faults: dict[str, str] = dataclasses.field(default_factory=dict)
    """Why each unreadable box file is so."""

    labels_found: set[str] = dataclasses.field(default_factory=set)
    """Before any was renamed or ignored."""
    unmatched: list[str] = dataclasses.field(default_factory=list)
    """The files in whose paths `data.group_pattern` finds no group."""
    flagged: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    """What is amiss with each file that is used all the same."""
    notes: list[str] = dataclasses.field(default_factory=list)
    """What else the user should know of how the data were read."""
    literal: bool = False
    """As `data.literal`."""
    scan_window_s: float = 0.0
    """If spans were written by a scan, how far its neighbouring events may overlap."""

    def relabel(self, new_label: Callable[[str], str | None]) -> None:
        """A box or a whole file whose new label is None is dropped, and a span is left blank."""
        relabelled = (one.relabelled(new_label) for one in self.recordings)
        self.recordings = [one for one in relabelled if one]

    def name_blanks(self, source: str, spans: Sequence[Span], default: str) -> list[Span]:
        """Gives spans without a label the `default`, or else counts them as left out."""
        if not default:
            blanks = sum(not span.label for span in spans)
            self.left_out["selections without a label (data.default_label)"] += [source] * blanks
        return [span._replace(label=span.label or default) for span in spans]

    def choose_classes(self, data: DataSettings) -> None:
        """Applies `data.rename` and `data.ignore`."""
        labels = {label for one in self.recordings for label in one.labels}
        for one in self.recordings:
            labels.update(one.annotation.difficult_labels if one.annotation else ())
        self.labels_found = {name for label in labels for name in data.names_in(label)}
        self.labels_found.update(data.names_in(data.background))
        cells = {label: data.cell_of(label) for label in labels}
        if any(label != cell for label, cell in cells.items()):
            for one in self.recordings:
                reason = f"ignored {'boxes ' if one.annotation else ''}(data.ignore)"
                ignored = sum(cells[label] is None for label in one.labels)
                self.left_out[reason] += [one.source] * ignored
            self.relabel(cells.get)
        if not data.cell_of(data.background) or self.noun != "recording":
            for one in self.recordings:
                if one.is_timed and not one.labels:
                    self.left_out["without a selection to use"].append(one.source)
            self.recordings = [one for one in self.recordings if one.annotation or one.labels]

    def name_groups(self, data: DataSettings) -> None:
        """Applies `data.group_pattern`. A file that it does not match keeps the group it had."""
        if not data.group_pattern:
            return
        groups = {one.source: data.group_of(one.source) for one in self.recordings}
        self.unmatched = [source for source, group in groups.items() if not group]
        if len(self.unmatched) == len(groups):  # As in other data than a run was trained on.
            self.notes.append("data.group_pattern matches no file, and is not used")
            return
        names, self.unit = Spellings(group_key), "group"
        self.recordings = [
            dataclasses.replace(one, groups=(names.of(group),), identified=True)
            if (group := groups[one.source])
            else dataclasses.replace(one, identified=False)
            for one in self.recordings
        ]
        named = first_few(list(names.values()))
        self.notes.append(f"Groups named by data.group_pattern ({len(names):,}): {named}")
        if self.unmatched:
            self.notes.append(
                f"Not matched by data.group_pattern ({len(self.unmatched):,}): "
                + first_few(self.unmatched)
            )

    def describe_left_out(self) -> list[str]:
        """Lines on what was left out, on flagged files, and any other notes."""
        lines = [
            f"Left out, {reason} ({len(names):,}): {first_few(sorted(set(names)))}"
            for reason, names in self.left_out.items()
            if names
        ]
        flagged = [f"{name} ({'; '.join(flags)})" for name, flags in self.flagged.items() if flags]
        if flagged:
            lines.append(f"Flagged ({len(flagged):,}): {first_few(flagged)}")
        return lines + self.notes


def first_few(names: list[str]) -> str:
    return ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")


def require_files(catalog: Catalog, expected: str) -> Catalog:
    if not catalog.recordings and not catalog.faults:
        refusal = f"No {catalog.noun}s in {catalog.root}. Expected {expected}"
        raise UatrError(refusal + bullets(catalog.describe_left_out()))
    return catalog
