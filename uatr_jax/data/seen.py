"""What a run learnt from, and which examples of a dataset that covers."""

import collections
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfds_builders import copies
from uatr_jax.data.source import Source

# Units whose names mean the same in any copy of the data, unlike a file's or a folder's.
NAMED_UNITS = ("vessel", "group")
_NO_SIGNATURES = np.empty((0, copies.SIDE, copies.SIDE), np.int8)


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
    owners = [entry.recording.source for entry in entries for _ in entry.facts.signatures]
    return np.concatenate(
        [_NO_SIGNATURES, *(entry.facts.signatures for entry in entries)]
    ), np.array(owners, str)


def _members(groups: pd.Series) -> pd.Series:
    """A group of several possible ships is named after the first three."""
    return groups.str.casefold().str.split(" + ", regex=False).explode()


def _names(source: Source, examples: pd.DataFrame) -> pd.Series:
    """Every ship that each example's group may be, under the example's index."""
    by_group = collections.defaultdict[str, set[str]](set)
    named = source.unit in NAMED_UNITS and not source.simulated  # Every fleet has a cargo-00.
    for entry in source.builder.entries if named else ():
        by_group[entry.group].update(name.casefold() for name in entry.recording.groups)
    return examples["group"].map(lambda group: sorted(by_group[group])).explode()


def record(source: Source, used: pd.DataFrame, inherited: Seen | None = None) -> Seen:
    """`inherited` is from a run that this one builds on."""
    own = Seen(
        np.unique(used["content"].to_numpy(str)),
        np.unique(_names(source, used).dropna().to_numpy(str)),
        np.empty(0, str),
        _signatures(source, set(used["source"]))[0],
    )
    return Seen._make(map(np.concatenate, zip(own, inherited, strict=True))) if inherited else own


def from_names(used: pd.DataFrame) -> Seen:
    """The most that a `split.csv` alone can tell."""
    groups, sources = _members(used["group"]).to_numpy(str), used["source"].to_numpy(str)
    return Seen(np.empty(0, str), groups, sources, _NO_SIGNATURES)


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
    kin |= _names(source, examples).isin(seen.groups).groupby(level=0).any()
    reasons[f"the same {source.unit}"] = kin
    return pd.Series(np.select(list(reasons.values()), list(reasons), ""), examples.index)
