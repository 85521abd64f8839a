"""Published splits: a file for each part, with a path on each line."""

import collections
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import pandas as pd

from tfds_builders.catalog import Recording
from tfds_builders.inventory import Entry, join_groups
from uatr_jax import tables
from uatr_jax.data.source import Source
from uatr_jax.data.split_file import SYNONYMS
from uatr_jax.errors import UatrError
from uatr_jax.types import PARTS


def _part_of(file: Path) -> str:
    words = re.findall("train|val|test", file.stem.casefold())
    if len(named := {SYNONYMS.get(word, word) for word in words} & set(PARTS)) != 1:
        raise UatrError(f"The name of {file} must say which part it lists: train, val or test.")
    return named.pop()


def read_list(file: Path) -> list[str]:
    """The path on each line, without the label that may follow it. A heading has no path."""
    lines = (" ".join(cells).strip() for _, cells in tables.read_rows(file, "\t"))
    named = (
        re.match(
            r"""(?:[^,;]*[,;])??\s*["']?([^,;"]+?\.[A-Za-z][A-Za-z0-9]{1,4})["']?(?:$|[\s,;])""",
            line,
        )
        or re.fullmatch(r"([^\s,;]+)", line)
        for line in lines
        if not line.startswith("#")
    )
    if not (paths := [tables.path_key(match[1]) for match in named if match]):
        raise UatrError(f"{file} lists no files.")
    return paths


def _key(path: str) -> tuple[str, ...]:
    return PurePosixPath(tables.path_key(path).casefold()).parts


def describe(recordings: Sequence[Recording], contents: Sequence[str]) -> pd.DataFrame:
    """A row a file. `names` are the vessels that it may be."""
    return pd.DataFrame(
        {
            "source": [one.source for one in recordings],
            "label": [" + ".join(sorted(set(one.labels))) for one in recordings],
            "date": [one.date for one in recordings],
            "names": [one.groups or (one.source,) for one in recordings],
            "content": contents,
            "group": join_groups(recordings, contents),
        }
    )


def read_lists(files: Sequence[Path], source: Source) -> tuple[pd.DataFrame, list[str]]:
    """The listed files with their `part`, whether or not they are here, and the unknown names."""
    builder, by_stem = source.builder, collections.defaultdict[str, list[Entry]](list)
    for entry in builder.entries:
        by_stem[Path(entry.recording.source).stem.casefold()].append(entry)

    def present(name: str) -> list[Entry]:
        """Either path may have more leading folders, and the listed one may have no suffix."""
        *folders, last = _key(name)
        return [
            entry
            for entry in by_stem[Path(last).stem] or by_stem[last]
            for own in [_key(entry.recording.source)[:-1]]
            if all(a == b for a, b in zip(own[::-1], folders[::-1], strict=False))
        ]

    listed = [(name, _part_of(file)) for file in files for name in read_list(file)]
    absent = [Path(name) for name, _ in listed if len(present(name)) != 1]
    by_name = {one.source: one for one in builder.from_names(builder.catalog.root, absent)}
    rows, unknown = [], []
    for name, part in listed:
        if len(entries := present(name)) == 1:
            [entry] = entries
            own = (*entry.recording.groups, entry.group)
            recording = Recording(
                entry.recording.source, " + ".join(sorted(set(entry.recording.labels))), own
            )
            rows.append((recording, entry.facts.digest, part))
        elif name in by_name:
            rows.append((by_name[name], name, part))
        else:
            unknown.append(name)
    if not rows:
        raise UatrError(
            f"Nothing in {', '.join(map(str, files))} is of this dataset. They list names like "
            f"{unknown[0]!r}, and its own read like {builder.entries[0].recording.source!r}."
        )
    recordings, contents, parts = zip(*rows, strict=True)
    return describe(recordings, contents).assign(part=parts), unknown
