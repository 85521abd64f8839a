"""Splits given as a CSV file of `source`, `part` and, to divide a recording, `start_s`."""

import collections
import itertools
from pathlib import Path

import pandas as pd

from uatr_jax.data.dataset import Dataset
from uatr_jax.errors import UatrError, bullets, unknown_choice
from uatr_jax.io import tables
from uatr_jax.types import PARTS

SYNONYMS = {"training": "train", "val": "validation", "valid": "validation", "testing": "test"}


def _milliseconds(start_s: float | None) -> int:
    return -1 if start_s is None else round(1000 * start_s)


def read_parts(path: Path, dataset: Dataset) -> pd.Series:
    """The part of each example that the file lists, under the example's index."""
    examples = dataset.examples
    # Looked up as typed first, and then without regard to case.
    exact, folded = (collections.defaultdict[str, dict[int, int]](dict) for _ in range(2))
    for index, name, start_s in zip(
        examples.index, examples["source"], examples["start_s"], strict=True
    ):
        exact[tables.path_key(name)][_milliseconds(start_s)] = index
    for name, clips in exact.items():
        folded[name.casefold()] = {} if name.casefold() in folded else clips

    parts: dict[int, str] = {}
    rows = tables.read_table(path, [("source", *tables.PATH), ("part", "split")], [("start_s",)])
    mark = tables.decimal_mark(row.get("start_s", "") for _, row in rows)
    for line, row in rows:
        where, name = f"{path}, line {line}", tables.path_key(row["source"])
        part = SYNONYMS.get(row["part"].lower(), row["part"].lower())
        if part not in PARTS:
            raise UatrError(f"{where}: {unknown_choice('part', row['part'], PARTS)}")
        if not (clips := exact.get(name) or folded.get(name.casefold(), {})):
            raise UatrError(
                f"{where}: {row['source']!r} is not among the usable {dataset.file}s, whose "
                f"sources read like {examples['source'].iloc[0]!r}."
            )
        try:
            chosen = (
                [clips[_milliseconds(tables.parse_seconds(row["start_s"], mark))]]
                if row.get("start_s") and not dataset.has_boxes
                else clips.values()
            )
        except (KeyError, OverflowError):
            raise UatrError(f"{where}: no clip of {name} starts at {row['start_s']!r} s.") from None
        for index in chosen:
            if parts.setdefault(index, part) != part:
                raise UatrError(f"{where}: {name} is already in {parts[index]}.")
    return pd.Series(parts, dtype=object)


def check_parts(path: Path, dataset: Dataset, table: pd.DataFrame) -> None:
    for part in PARTS:
        if part not in set(table["part"]):
            raise UatrError(
                f"{path} puts nothing in {part}; each of {', '.join(PARTS)} needs rows."
            )
    trained = dataset.class_counts[table.index[table["part"] == "train"]].any(0)
    if untrained := list(itertools.compress(dataset.classes, ~trained)):
        raise UatrError(f"{path} puts nothing of {', '.join(sorted(untrained))} in train.")
    apart = table[table.groupby(["content", "start_s"])["part"].transform("nunique") > 1]
    if len(apart):
        copies = [" = ".join(same["source"].unique()) for _, same in apart.groupby("content")]
        raise UatrError(
            f"{path} puts identical {dataset.file}s in different parts. Give them one part, or "
            f"remove all but one:{bullets(copies)}"
        )
