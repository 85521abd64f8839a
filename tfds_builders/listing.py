"""A CSV file that lists recordings or images, with their labels and any groups and times."""

import collections
import dataclasses
import functools
import os
import re
from collections.abc import Sequence
from pathlib import Path

from tfds_builders import columns, layouts
from tfds_builders.catalog import Catalog, Recording, Span, require_files
from tfds_builders.columns import GROUP, LABEL, MORE_GROUPS
from uatr_jax.errors import UatrError
from uatr_jax.io import tables
from uatr_jax.io.tables import PATH


def _in_seconds(*names: str) -> tuple[str, ...]:
    return tuple(f"{name}_{unit}" for name in names for unit in ("s", "sec", "secs", "seconds", ""))


START = _in_seconds("start", "start_time", "begin", "begin_time", "onset", "t_start", "t_min")
END = _in_seconds("end", "end_time", "stop", "stop_time", "t_end", "t_max")
# To librosa an offset is a start, and beside an onset it is an end.
OFFSET = _in_seconds("offset")
DURATION = _in_seconds("duration")
TIMES = (START, END, OFFSET, DURATION)

_BOX_HEADINGS = ("xmin", "x1", "xcenter", "bbox", "bboxx")
_OTHER_UNITS = re.compile(r"(?:start|begin|onset)(?:time)?(?:ms|msec|min|samples?|frames?)")
_DATE = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d|\d\d?[-/.]\w{1,3}[-/.]\d\d|\d{8}")

Rows = list[tuple[int, dict[str, str]]]


def _span(where: str, row: dict[str, str], label: str, decimal_mark: str | None) -> Span | None:
    def seconds(text: str) -> float:
        return columns.seconds(where, text, decimal_mark)

    start, end, offset, duration = (row.get(names[0], "") for names in TIMES)
    start, end = (start, end or offset) if START[0] in row else (offset, end)
    if not start and not end:
        return None
    if not start:
        raise UatrError(f"{where}: it has an end but no start. Give both, or neither.")
    start_s = seconds(start)
    if not end and not duration:
        return Span(start_s, None, label)
    end_s = seconds(end) if end else start_s + seconds(duration)
    if end_s <= start_s:
        raise UatrError(f"{where}: it ends at {end_s:g} s, which is not after {start_s:g} s.")
    return Span(start_s, end_s, label)


def _idle_times(read: tables.Table) -> list[str]:
    """The columns of times that describe whole files: dates, or lengths with nothing else."""
    given = [names[0] for names in TIMES if names[0] in read.headings]
    idle = [
        name for name in given if all(_DATE.match(row[name]) for _, row in read.rows if row[name])
    ]
    return given if set(given) - set(idle) <= {DURATION[0]} else idle


def _with_labels(table: Path, read: tables.Table, asked: str, timed: bool) -> tables.Table:
    """Takes the labels from another column than `label`. With times, one that plainly has them."""
    candidates = columns.could_be_labels(read.unused) if timed else ()
    heading = columns.label_heading(table, list(read.unused), candidates, asked)
    if not heading and not timed:
        raise UatrError(
            f"{table} needs a header row with the columns 'path' and 'label'. If the labels have "
            "another heading, give it as data.label_column."
        )
    cells = read.unused.pop(heading) if heading else [""] * len(read.rows)
    rows = zip(read.rows, cells, strict=True)
    return read._replace(rows=[(line, row | {"label": cell}) for (line, row), cell in rows])


def _read(table: Path, catalog: Catalog, label_column: str) -> Rows:
    """The rows. The catalog is told of the columns that count for nothing."""
    sound = catalog.noun == "recording"
    groups: Sequence[str] = GROUP if sound else (*GROUP, "scene")
    if catalog.literal:
        return tables.read_table(table, [PATH, LABEL], [groups])
    times = TIMES if sound else ()
    groups = columns.group_headings([*groups, *MORE_GROUPS], label_column)
    read = tables.open_table(table, [PATH], [groups, *times, *([] if label_column else [LABEL])])
    idle = _idle_times(read)
    timed = any(names[0] in read.headings.keys() - idle for names in TIMES)
    if "label" not in read.headings:
        read = _with_labels(table, read, label_column, timed)
    for heading in read.unused:
        key = tables.heading_key(heading)
        if sound and not timed and _OTHER_UNITS.fullmatch(key):
            raise UatrError(f"{table}: give {heading!r} in seconds, as start_s and end_s.")
        if not sound and key in _BOX_HEADINGS:
            raise UatrError(
                f"{table} has boxes ({heading!r}), which are read only from COCO, Pascal VOC or "
                "YOLO files. Convert them, or remove those columns to label whole images."
            )
    unused = [name for name in read.unused if tables.heading_key(name) not in ("part", "split")]
    if len(unused) < len(read.unused):
        catalog.notes.append(f"The parts in {table.name} count only if it is data.split too")
    if unused := unused + [read.headings[name] for name in idle]:
        catalog.notes.append(f"Ignored columns of {table.name}: {', '.join(unused)}")
    if not read.encoding.startswith("utf"):
        catalog.notes.append(
            f"{table.name} was read as {read.encoding}. If names look wrong, save it as CSV UTF-8"
        )
    return [(line, {name: row[name] for name in row.keys() - idle}) for line, row in read.rows]


def _joined(table: Path, rows: Sequence[tuple[int, Recording]]) -> Recording:
    """One file's rows as one recording."""
    first_line, first = rows[0]
    if not all(one.spans for _, one in rows):
        for line, other in rows:
            if other != first:
                fault = (
                    "times in only one" if other.spans or first.spans else "two labels or groups"
                )
                raise UatrError(
                    f"{table}, lines {first_line} and {line}: {first.source} has {fault}."
                )
        return first
    spans = sorted({one.spans[0] for _, one in rows}, key=lambda span: (span.start_s, str(span)))
    return dataclasses.replace(
        first,
        label=spans[0].label,
        groups=tuple(sorted({group for _, one in rows for group in one.groups})),
        identified=all(one.identified for _, one in rows),
        spans=tuple(spans),
    )


def read_listing(
    table: Path, catalog: Catalog, label_column: str = "", default_label: str = ""
) -> Catalog:
    """Adds the files that `table` lists, by their paths from its root, to `catalog`."""
    layouts.refuse_as_table(table, catalog.literal)
    rows, names = _read(table, catalog, label_column), columns.Names(catalog.literal)
    mark = tables.decimal_mark(row.get(time[0], "") for _, row in rows for time in TIMES)
    by_source = collections.defaultdict(list)
    for line, row in rows:
        where = f"{table}, line {line}"
        label = names.label(where, row["label"])
        span = _span(where, row, label, mark)
        if not row["path"] or not (label or span):
            raise UatrError(f"{where}: the {'label' if row['path'] else 'path'} is blank.")
        source, groups = (
            as_on_disk(catalog.root, row["path"]),
            names.groups(where, row.get("group", "")),
        )
        spans = tuple(catalog.name_blanks(source, [span], default_label)) if span else ()
        catalog.unit = "group" if groups else catalog.unit
        identified = bool(groups) or "group" not in row
        recording = Recording(source, label, groups, identified, spans=spans)
        by_source[source].append((line, recording))
    names.check_labels()
    # Sorted, so that reordering the rows changes neither the cache nor the split.
    catalog.recordings = [_joined(table, by_source[source]) for source in sorted(by_source)]
    return require_files(catalog, f"rows under the header of {table.name}.")


def as_on_disk(root: Path, typed: str) -> str:
    """The path that was meant, if it was typed on a system that ignores case or accents' form."""
    path = Path(tables.path_key(typed))
    if path.is_absolute():
        path = Path(os.path.relpath(path, root))
    if (root / path).exists():
        return path.as_posix()
    found = Path()
    for part in path.parts:
        folder = root / found
        alike = _names_by_key(folder, folder.stat().st_mtime_ns) if folder.is_dir() else {}
        matches = alike.get(part.casefold(), [])
        found /= matches[0] if len(matches) == 1 else part
    return found.as_posix()


@functools.lru_cache(maxsize=256)
def _names_by_key(folder: Path, _modified: int) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for child in folder.iterdir():
        names.setdefault(tables.path_key(child.name).casefold(), []).append(child.name)
    return names
