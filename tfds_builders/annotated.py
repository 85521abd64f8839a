"""Recordings that are labelled by Raven selection tables or by Audacity's labels."""

import collections
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfds_builders import reviews, selection_tables
from tfds_builders.catalog import Catalog, Recording, Span, first_few, require_files
from tfds_builders.columns import Names
from tfds_builders.file_sequences import PlacedTable
from tfds_builders.recording_index import RecordingIndex
from tfds_builders.reviews import Marked
from tfds_builders.selection_tables import RavenTable, Selection
from uatr_jax.config import DataSettings
from uatr_jax.errors import UatrError
from uatr_jax.io.discovery import is_audio, walk
from uatr_jax.io.tables import heading_key

_FOLDER_OF_TABLES = re.compile(
    r"(?:raven|audacity|selection)?(?:annotations?|labels?|selections?|tables?|events)?"
)


def holds_tables(folder: Path) -> bool:
    """Whether its name says so."""
    return bool(key := heading_key(folder.name)) and bool(_FOLDER_OF_TABLES.fullmatch(key))


def tables_among(paths: Sequence[Path], index: RecordingIndex) -> list[Path]:
    """Audacity's files have no header, so one of any other name must be named after a recording."""
    tables, blank = [], []
    for path in paths:
        is_declared = selection_tables.is_declared(path)
        if selection_tables.is_raven(path):
            tables.append(path)
        elif selection_tables.is_audacity(path):
            if is_declared or index.by_name(path):
                tables.append(path)
        elif is_declared and index.by_name(path):
            tables.append(path)
        elif selection_tables.is_blank(path):
            blank.append(path)
    # Alone, an empty `NAME.txt` may be any program's.
    return sorted([*tables, *filter(index.by_name, blank)]) if tables else []


def index_of(root: Path, found: Sequence[Path]) -> RecordingIndex:
    return RecordingIndex(root, [file.as_posix() for file in found if is_audio(file)])


def tables_in(folder: Path, index: RecordingIndex) -> list[Path]:
    return tables_among([folder / file for file in walk(folder)], index)


class _Reading:
    def __init__(self, index: RecordingIndex, data: DataSettings) -> None:
        self._index, self._data, self._names = index, data, Names()
        self.catalog = Catalog(index.root, "recording")
        self.marked = collections.defaultdict[str, list[Marked]](list)
        self._ties = collections.defaultdict[str, set[str]](set)

    def _shown(self, table: Path) -> str:
        return Path(os.path.relpath(table, self._index.root)).as_posix()

    def _rows(self, paths: Sequence[Path]) -> Iterator[tuple[Path, list[Selection], bool]]:
        raven = {
            path: RavenTable(path, self._data.label_column)
            for path in paths
            if selection_tables.is_raven(path)
        }
        candidates = {key for table in raven.values() for key in table.candidates}
        headings = {path: table.label_heading(candidates) for path, table in raven.items()}
        for path in paths:
            if path in raven:
                yield path, raven[path].selections(headings[path]), True
            else:
                yield path, selection_tables.read_audacity(path), False
        if used := sorted(set(filter(None, headings.values()))):
            others = {name for table in raven.values() for name in table.headings_of(candidates)}
            unused = ", ".join(sorted(others.difference(used)))
            self.catalog.notes.append(
                f"Labels are from the column {' or '.join(used)}"
                + f", and not from {unused} (data.label_column)" * bool(unused)
            )

    def read(self, paths: Sequence[Path]) -> None:
        records, left_out = reviews.Records(), self.catalog.left_out
        for path, rows, is_raven in self._rows(paths):
            named = [
                one._replace(label=self._names.label(f"{path}, line {one.line}", one.label))
                for one in rows
            ]
            placed, state = PlacedTable(path, named, self._index), records.state(path)
            for source, selections in placed.within.items():
                self.marked[source].append(Marked(path, state, selections, is_raven))
            for first, second in placed.crossings:
                self._ties[second].add(first)
                self._ties[first].add(first)
            if placed.within:
                left_out["recordings that a table names, but are missing"] += placed.missing
            else:
                left_out["tables whose recording is missing"].append(self._shown(path))
            left_out["ends of selections that run into a missing file"] += placed.overlong
        self._names.check_labels()

    def _nearest(self, source: str) -> list[Marked]:
        """Of tables with one name, those further off are of namesakes that are not here."""
        by_name = collections.defaultdict(list)
        for one in self.marked[source]:
            by_name[one.table.name].append(one)
        kept = []
        for alike in by_name.values():
            nearness = [self._index.nearness(source, one.table) for one in alike]
            for one, own in zip(alike, nearness, strict=True):
                if own == max(nearness):
                    kept.append(one)
                else:
                    reason = "tables with a namesake nearer to the recording"
                    self.catalog.left_out[reason].append(self._shown(one.table))
        return kept

    def choose(self) -> list[str]:
        """Keeps the tables that count, and gives the recordings that nobody has reviewed."""
        everything = [one for own in self.marked.values() for one in own]
        self.catalog.scan_window_s = reviews.scan_window_s(everything)
        for source in self.marked:
            self.marked[source] = reviews.that_count(source, self._nearest(source))
        if several := sorted(source for source, own in self.marked.items() if len(own) > 1):
            self.catalog.notes.append(
                f"With several tables, which are all used ({len(several):,}): {first_few(several)}"
            )
        return sorted(source for source, own in self.marked.items() if own[0].state == "unchanged")

    def _channel(self) -> int | None:
        """The only one whose selections count. A table that never mentions another fits any."""
        tables = (one for own in self.marked.values() for one in own)
        marked = {one.channel for table in tables for one in table.selections} - {None}
        if marked <= {0}:
            return None
        if self._data.channel is None:
            self.catalog.notes.append(
                "Selections were made on particular channels, and all are used on the mean of the "
                "channels. data.channel, from 0, takes one channel with its own selections"
            )
        return self._data.channel

    def _recording(self, source: str, channel: int | None) -> Recording:
        labelled, blank, elsewhere = set[Span](), set[Span](), set[Span]()
        vessels = []
        for table in self.marked[source]:
            for one in table.selections:
                span = Span(one.start_s, one.end_s, "")
                if channel is not None and one.channel not in (None, channel):
                    elsewhere.add(span)
                elif not one.label:
                    blank.add(span)
                else:
                    labelled.add(span._replace(label=one.label))
                    where = f"{table.table}, line {one.line}"
                    vessels.append(self._names.groups(where, one.group))
        # A selection has a row for each view and channel, of which one may hold its label.
        blank -= {span._replace(label="") for span in labelled}
        elsewhere -= blank | {span._replace(label="") for span in labelled}
        self.catalog.left_out["selections on another channel"] += [source] * len(elsewhere)
        named = self.catalog.name_blanks(source, sorted(labelled | blank), self._data.default_label)
        spans = (*named, *sorted(elsewhere))
        return Recording(
            source,
            next((span.label for span in spans if span.label), ""),
            groups=tuple(sorted({name for own in vessels for name in own})),
            identified=all(vessels),
            spans=spans,
            ties=tuple(sorted(self._ties[source])),
        )

    def add_recordings(self) -> None:
        catalog, channel = self.catalog, self._channel()
        catalog.recordings = [self._recording(source, channel) for source in sorted(self.marked)]
        catalog.unit = "group" if any(one.groups for one in catalog.recordings) else catalog.unit


def _refuse_class_folders(index: RecordingIndex, reviewed: int, table: Path) -> None:
    """A few stray tables, or a scan's, must not take the place of the names of class folders."""
    folders = {source.partition("/")[0] for source in index.sources if "/" in source}
    if len(folders) > 1 and 2 * reviewed < len(index.sources):
        raise UatrError(
            f"{index.root} has folders that could be classes ({first_few(sorted(folders))}), and "
            f"tables such as {table.name}, which a person has made or edited for {reviewed:,} of "
            f"its {len(index.sources):,} recordings. Say which holds the labels: "
            f"--config.data.annotations={index.root} for the tables, or "
            "--config.data.annotations=none for the folders."
        )


def read_annotated(
    index: RecordingIndex, tables: Sequence[Path], data: DataSettings, were_named: bool
) -> Catalog:
    """The recordings that `tables` cover. `were_named` is false if they were only found."""
    reading = _Reading(index, data)
    reading.read(tables)
    unreviewed, catalog = reading.choose(), reading.catalog
    if not were_named:
        _refuse_class_folders(index, len(reading.marked) - len(unreviewed), tables[0])
    catalog.left_out["without a table"] += [s for s in index.sources if s not in reading.marked]
    if data.skip_unreviewed:
        for source in unreviewed:
            del reading.marked[source]
        catalog.left_out["with a table that is as a scan wrote it"] += unreviewed
    elif unreviewed:
        catalog.notes.append(
            f"MODEL-LABELLED: the tables of {len(unreviewed):,} of {len(reading.marked):,} "
            f"recordings are as a scan wrote them ({first_few(unreviewed)}), so scores on those "
            "show agreement with that model. data.skip_unreviewed=True leaves them out"
        )
    reading.add_recordings()
    return require_files(
        catalog,
        "recordings that the tables name, or are named after. If they lie elsewhere, give their "
        "folder as data.path, and the tables as data.annotations.",
    )
