"""A CSV file that lists recordings or images, with their labels and any groups and times."""

import collections
import dataclasses
import functools
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from tfds_builders import layouts
from tfds_builders.catalog import Catalog, Recording, Span, require_files
from uatr_jax.errors import UatrError
from uatr_jax.io import tables
from uatr_jax.io.tables import NO_GROUP, PATH, Spellings, group_key

LABEL = ("label", "class")
GROUP = ("group", "vessel", "vessel_id", "ship", "ship_id", "mmsi")
MORE_GROUPS = ("group_id", "group_name", "vessel_name", "ship_name", "imo", "call_sign")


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
_ROUNDED = re.compile(r"\d[.,]\d{1,5}e\+(?:0?[6-9]|1\d)", re.IGNORECASE)

Rows = list[tuple[int, dict[str, str]]]


def _plain_number(text: str) -> str:
    """A spreadsheet or pandas may add thousands separators, or `.0`, to an identifier."""
    if match := re.fullmatch(r"(\d+|\d{1,3}(?:[,. ']\d{3}){2,})(?:[.,]0+)?", tables.tidy(text)):
        return re.sub(r"\D", "", match[1])
    return text


def _label_key(label: str) -> str:
    return _plain_number(label).casefold().removesuffix(".")


def _is_several(label: str, known: Collection[str]) -> bool:
    if re.search(r"\||^[\[({].*,.*[\])}]$|^\d+( \d+)+$", label):
        return True
    parts = [_label_key(part.strip()) for part in re.split(r"[,+&/]", label)]
    return len(parts) > 1 and all(part in known for part in parts)


def _check_labels(table: Path, rows: Rows) -> None:
    first_lines = {tables.tidy(row["label"]): line for line, row in reversed(rows)}
    known = {_label_key(name) for label in first_lines for name in tables.label_names(label)}
    for label, line in sorted(first_lines.items(), key=lambda item: item[1]):
        if any(_is_several(name, known) for name in tables.label_names(label)):
            names = re.findall(r"\w+", label)
            raise UatrError(
                f"{table}, line {line}: {label!r} reads as several labels. If it is, write "
                f"{';'.join(names)!r}; if it is one class, name it {'_and_'.join(names)!r}."
            )


def _group_name(where: str, text: str) -> str:
    if _ROUNDED.fullmatch(text):
        raise UatrError(
            f"{where}: a spreadsheet has rounded the group {text}, so vessels cannot be told "
            "apart. Format that column as text, and save it again from the original."
        )
    return _plain_number(text)


def _span(where: str, row: dict[str, str], label: str, decimal_mark: str | None) -> Span | None:
    def seconds(text: str) -> float:
        if (value := tables.parse_seconds(text, decimal_mark)) is None:
            raise UatrError(
                f"{where}: {text!r} is not plainly a number of seconds from the file's start, "
                "such as 12.5. If the column means something else, rename it."
            )
        return value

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


def _read(table: Path, catalog: Catalog) -> Rows:
    """The rows. The catalog is told of the columns that count for nothing."""
    sound = catalog.noun == "recording"
    groups = GROUP if sound else (*GROUP, "scene")
    if catalog.literal:
        return tables.read_table(table, [PATH, LABEL], [groups])
    times = TIMES if sound else ()
    read = tables.open_table(table, [PATH, LABEL], [groups + MORE_GROUPS, *times])
    idle = _idle_times(read)
    timed = any(names[0] in read.headings.keys() - idle for names in TIMES)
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


def read_listing(table: Path, catalog: Catalog) -> Catalog:
    """Adds the files that `table` lists to `catalog`."""
    layouts.refuse_as_table(table)
    rows, literal = _read(table, catalog), catalog.literal
    labels, vessels = (
        (Spellings(), Spellings()) if literal else (Spellings(_label_key), Spellings(group_key))
    )
    if not literal:
        _check_labels(table, rows)
    mark = tables.decimal_mark(row.get(names[0], "") for _, row in rows for names in TIMES)
    by_source = collections.defaultdict(list)
    for line, row in rows:
        where = f"{table}, line {line}"
        label = labels.of(row["label"]) if literal else labels.of_cell(row["label"])
        span = _span(where, row, label, mark)
        if not row["path"] or not (label or span):
            raise UatrError(f"{where}: the {'label' if row['path'] else 'path'} is blank.")
        source = as_on_disk(table.parent, row["path"])
        if not label:
            catalog.left_out["selections without a label"].append(source)
        group = row.get("group", "") if literal else _group_name(where, row.get("group", ""))
        groups = () if group.casefold() in NO_GROUP else (vessels.of(group),)
        catalog.unit = "group" if groups else catalog.unit
        identified = bool(groups) or "group" not in row
        recording = Recording(source, label, groups, identified, spans=(span,) if span else ())
        by_source[source].append((line, recording))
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
