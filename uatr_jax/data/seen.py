"""What a run learnt from, and which examples of a dataset that covers."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tfds_builders import copies
from uatr_jax.data.source import Source

# Units whose names mean the same in any copy of the data, unlike a file's or a folder's.
NAMED_UNITS = ("vessel", "group")


class Seen(NamedTuple):
    """The train and validation parts."""

    contents: np.ndarray
    groups: np.ndarray
    sources: np.ndarray
    """Only where `contents` were not stored."""
    signatures: np.ndarray


def _signatures(source: Source, names: set[str]) -> tuple[np.ndarray, np.ndarray]:
    """Of the images called `names`, and the name that each belongs to."""
    entries = [
        e for e in source.builder.entries if source.file == "image" and e.recording.source in names
    ]
    none = np.empty((0, copies.SIDE, copies.SIDE), np.int8)
    owners = [entry.recording.source for entry in entries for _ in entry.facts.signatures]
    return np.concatenate([none, *(entry.facts.signatures for entry in entries)]), np.array(
        owners, str
    )


def _members(groups: pd.Series) -> pd.Series:
    """A group of several possible ships is named after them."""
    return groups.str.casefold().str.split(" + ", regex=False).explode()


def record(source: Source, used: pd.DataFrame) -> Seen:
    groups = _members(used["group"]) if source.unit in NAMED_UNITS else []
    signatures, _ = _signatures(source, set(used["source"]))
    return Seen(
        np.unique(used["content"].to_numpy(str)),
        np.unique(np.array(groups, str)),
        np.empty(0, str),
        signatures,
    )


def from_names(used: pd.DataFrame) -> Seen:
    """The most that a `split.csv` alone can tell."""
    groups, sources = _members(used["group"]).to_numpy(str), used["source"].to_numpy(str)
    return Seen(np.empty(0, str), groups, sources, np.empty(0))


def overlap(
    seen: Seen, source: Source, examples: pd.DataFrame, look_alikes: bool = True
) -> pd.Series:
    """For each of `examples`, why it is not new to the run, or an empty string."""
    reasons = {
        "the same file": examples["content"].isin(seen.contents),
        "a file of the same name": examples["source"].isin(seen.sources),
    }
    if look_alikes and len(seen.signatures):
        signatures, owners = _signatures(source, set(examples["source"]))
        alike = copies.alike_pairs(signatures, seen.signatures)[:, 0].astype(int)
        reasons["a near-copy"] = examples["source"].isin(owners[alike])
    known = source.examples["content"].isin(seen.contents) | source.examples["source"].isin(
        seen.sources
    )
    kin = examples["group"].isin(source.examples["group"][known])
    if source.unit in NAMED_UNITS:
        kin |= _members(examples["group"]).isin(seen.groups).groupby(level=0).any()
    reasons[f"the same {source.unit}"] = kin
    return pd.Series(np.select(list(reasons.values()), list(reasons), ""), examples.index)
