"""What a run learnt from, and which examples of a dataset that covers."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfds_builders import flips, pieces, soundprints, turns
from tfds_builders.clips import sounds_of
from tfds_builders.inventory import Entry
from tfds_builders.pictures import looks_of
from tfds_builders.twins import Bond, Kind, across
from uatr_jax.data.source import Source
from uatr_jax.tables import class_key

# Units whose names mean the same in any copy of the data, unlike a file's.
NAMED_UNITS = ("vessel", "group", "subfolder")
_NO_NAMES = np.empty(0, str)


class Seen(NamedTuple):
    """The train and validation parts. The first release stored nothing after `signatures`."""

    contents: np.ndarray
    groups: np.ndarray
    sources: np.ndarray
    """Only where `contents` were not stored."""
    signatures: np.ndarray = np.empty((0, flips.SIDE, flips.SIDE), np.int8)
    rings: np.ndarray = np.empty((0, turns.RINGS, turns.ANGLES), np.int8)
    prints: np.ndarray = np.empty(0, soundprints.PRINT)
    """This and the rest are the fields of `pieces.Sounds`."""
    landmarks: np.ndarray = np.empty((0, soundprints.BINS // 8), np.uint8)
    names: np.ndarray = _NO_NAMES
    labels: np.ndarray = _NO_NAMES
    identified: np.ndarray = np.empty(0, bool)

    @property
    def sounds(self) -> pieces.Sounds:
        return pieces.Sounds(self.prints, self.landmarks, self.names, self.labels, self.identified)

    @property
    def has_prints(self) -> bool:
        """Whether it holds all that the search for twins needs."""
        return bool(len(self.prints) or len(self.rings))


def _entries(source: Source, examples: pd.DataFrame) -> list[Entry]:
    names = set(examples["source"])
    return [entry for entry in source.builder.entries if entry.recording.source in names]


def with_prints(seen: Seen, entries: Sequence[Entry], file: str) -> Seen:
    """Adds what the twins of `entries` are found by. `file` is "image" or "recording"."""
    if file == "image":
        signatures, _, rings = looks_of(entries)
        added = {"signatures": signatures, "rings": rings}
    else:
        added = sounds_of(entries)._asdict()
    return seen._replace(
        **{field: np.concatenate([getattr(seen, field), own]) for field, own in added.items()}
    )


def _key(name: str) -> str:
    """A subfolder is `class/name`, and datasets spell a class differently."""
    label, slash, rest = name.partition("/")
    return class_key(label) + slash + rest.casefold() if slash else name.casefold()


def _names(source: Source, examples: pd.DataFrame, any_form: bool = False) -> pd.Series:
    """Every ship that each example's group may be, under the example's index.

    With `any_form` a ship is named both as a table would name it and as a subfolder would.
    """
    by_group = collections.defaultdict[str, set[str]](set)
    named = source.unit in NAMED_UNITS and not source.simulated  # Every fleet has a cargo-00.
    for entry in source.builder.entries if named else ():
        for name in entry.recording.groups:
            by_group[entry.group].add(_key(name))
            if any_form:
                bare = name.partition("/")[2] if source.unit == "subfolder" else name
                by_group[entry.group] |= {_key(bare), _key(f"{entry.recording.label}/{bare}")}
    return examples["group"].map(lambda group: sorted(by_group[group])).explode()


def record(source: Source, used: pd.DataFrame, inherited: Seen | None = None) -> Seen:
    """`used` are rows of a split. `inherited` is from a run that this one builds on."""
    examples = source.examples.loc[used.index]
    names = _names(source, examples).dropna()
    own = Seen(
        np.unique(examples["content"].to_numpy(str)), np.unique(names.to_numpy(str)), _NO_NAMES
    )
    own = with_prints(own, _entries(source, examples), source.file)
    return Seen._make(map(np.concatenate, zip(own, inherited, strict=True))) if inherited else own


def from_names(used: pd.DataFrame) -> Seen:
    """The most that a `split.csv` alone can tell. A joined group is named after its first three."""
    groups = used["group"].drop_duplicates().str.split(" + ", regex=False).explode().map(_key)
    return Seen(_NO_NAMES, groups.to_numpy(str), used["source"].to_numpy(str))


def _image_twins(seen: Seen, entries: Sequence[Entry]) -> dict[Kind, np.ndarray]:
    signatures, owners, rings = looks_of(entries)
    found = {}
    if len(seen.signatures):
        found[Kind.COPY] = owners[flips.alike_pairs(signatures, seen.signatures)[:, 0].astype(int)]
    if len(seen.rings):
        pairs = turns.alike_pairs(rings, seen.rings)
        found[Kind.TURNED] = pairs[pairs[:, 2] > turns.ALIKE, 0].astype(int)
    return found


def _sound_twins(seen: Seen, entries: Sequence[Entry]) -> dict[Kind, np.ndarray]:
    if not len(seen.prints):
        return {}
    both = pieces.Sounds._make(
        map(np.concatenate, zip(sounds_of(entries), seen.sounds, strict=True))
    )
    sides = np.split(np.arange(len(both.prints)), [len(entries)])
    twins = across(pieces.find_twins(both, sides), sides)
    twins = twins[twins["bond"] != Bond.NONE]
    return {kind: twins["one"][twins["kind"] == kind] for kind in Kind}


def overlap(
    seen: Seen, source: Source, examples: pd.DataFrame, look_alikes: bool = True
) -> pd.Series:
    """For each of `examples`, why it is not new to the run, or an empty string."""
    everything = source.examples
    reasons = {
        "the same file": everything["content"].isin(seen.contents),
        "a file of the same name": everything["source"].isin(seen.sources),
    }
    if look_alikes:
        entries = _entries(source, examples)
        found = (_image_twins if source.file == "image" else _sound_twins)(seen, entries)
        for kind, places in found.items():
            names = {entries[place].recording.source for place in places}
            reasons[kind.words] = everything["source"].isin(names)
    known = np.any(list(reasons.values()), axis=0)
    kin = everything["group"].isin(everything["group"][known])
    kin |= _names(source, everything, any_form=True).isin(seen.groups).groupby(level=0).any()
    reasons[f"the same {source.unit}"] = kin
    why = pd.Series(np.select(list(reasons.values()), list(reasons), ""), everything.index)
    return why[examples.index]
