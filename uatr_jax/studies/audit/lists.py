"""Published splits: a file for each part, with a path on each line."""

import collections
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import pandas as pd

from uatr_jax.data.dataset import Dataset
from uatr_jax.data.split_file import SYNONYMS
from uatr_jax.duplicates.groups import join_groups
from uatr_jax.errors import UatrError
from uatr_jax.io import tables
from uatr_jax.types import PARTS


def part_of(file: Path) -> str:
    words = re.findall("train|val|test", file.stem.casefold())
    if len(named := {SYNONYMS.get(word, word) for word in words} & set(PARTS)) != 1:
        raise UatrError(f"The name of {file} must say which set it lists: train, val or test.")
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


def describe(files: pd.DataFrame) -> pd.DataFrame:
    """Adds each file's `label`, the `names` of the vessels that it may be, and its `group`."""
    names = [own or (name,) for own, name in zip(files["given"], files["source"], strict=True)]
    return files.assign(
        label=[" + ".join(sorted(set(labels))) for labels in files["labels"]],
        names=names,
        group=join_groups(names, files["content"].tolist()),
    )


def read_lists(files: Sequence[Path], dataset: Dataset) -> tuple[pd.DataFrame, list[str]]:
    """The listed files with their `part`, whether or not they are here, and the unknown names."""
    here = dataset.used_files.to_dict("index")
    by_stem = collections.defaultdict[str, list[str]](list)
    for own in here:
        by_stem[Path(own).stem.casefold()].append(own)

    def present(name: str) -> list[str]:
        """Either path may have more leading folders, and the listed one may have no suffix."""
        *folders, last = _key(name)
        return [
            own
            for own in by_stem[Path(last).stem] or by_stem[last]
            if all(a == b for a, b in zip(_key(own)[-2::-1], folders[::-1], strict=False))
        ]

    listed = [(name, part_of(file)) for file in files for name in read_list(file)]
    absent = [Path(name) for name, _ in listed if len(present(name)) != 1]
    by_name = {row["source"]: row for row in dataset.files_by_name(absent).to_dict("records")}
    rows, unknown = [], []
    for name, part in listed:
        if len(matches := present(name)) == 1:
            row = here[matches[0]]
            given = (*row["given"], row["group"])
            rows.append(row | {"source": matches[0], "given": given, "part": part})
        elif name in by_name:
            rows.append(by_name[name] | {"content": name, "part": part})
        else:
            unknown.append(name)
    if not rows:
        raise UatrError(
            f"Nothing in {', '.join(map(str, files))} is of this dataset. They list names like "
            f"{unknown[0]!r}, and its own read like {next(iter(here))!r}."
        )
    return describe(pd.DataFrame(rows)), unknown
