"""What a run learnt from, and which examples of a dataset that covers."""

import collections
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from uatr_jax.data.dataset import Dataset
from uatr_jax.duplicates import flips, soundprints, turns
from uatr_jax.io.tables import class_key

# Units whose names mean the same in any copy of the data, unlike a file's.
NAMED_UNITS = ("vessel", "group", "subfolder")
_NO_NAMES = np.empty(0, str)


class Seen(NamedTuple):
    """The train and validation sets."""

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
    def has_prints(self) -> bool:
        """Whether it holds all that the search for twins needs."""
        return bool(len(self.prints) or len(self.rings))


def with_prints(seen: Seen, dataset: Dataset, names: Collection[str]) -> Seen:
    """Adds what the twins of the files with these `names` are found by."""
    added = dataset.search.prints(dataset.places_of(names))
    return seen._replace(
        **{field: np.concatenate([getattr(seen, field), own]) for field, own in added.items()}
    )


def group_key(name: str) -> str:
    """A subfolder is `class/name`, and datasets spell a class differently."""
    label, slash, rest = name.partition("/")
    return class_key(label) + slash + rest.casefold() if slash else name.casefold()


def _names(dataset: Dataset, examples: pd.DataFrame, any_form: bool = False) -> pd.Series:
    """Every ship that each example's group may be, under the example's index.

    With `any_form` a ship is named both as a table would name it and as a subfolder would.
    """
    by_group = collections.defaultdict[str, set[str]](set)
    named = dataset.unit in NAMED_UNITS and not dataset.simulated  # Every fleet has a cargo-00.
    files = dataset.used_files if named else dataset.used_files[:0]
    for group, given, labels in zip(files["group"], files["given"], files["labels"], strict=True):
        for name in given:
            by_group[group].add(group_key(name))
            if any_form:
                bare = name.partition("/")[2] if dataset.unit == "subfolder" else name
                by_group[group] |= {
                    group_key(bare),
                    *(group_key(f"{label}/{bare}") for label in labels[:1]),
                }
    return examples["group"].map(lambda group: sorted(by_group[group])).explode()


def record(dataset: Dataset, used: pd.DataFrame, inherited: Seen | None = None) -> Seen:
    """`used` are rows of a split. `inherited` is from a run that this one builds on."""
    examples = dataset.examples.loc[used.index]
    names = _names(dataset, examples).dropna()
    own = Seen(
        np.unique(examples["content"].to_numpy(str)), np.unique(names.to_numpy(str)), _NO_NAMES
    )
    own = with_prints(own, dataset, examples["source"])
    return Seen._make(map(np.concatenate, zip(own, inherited, strict=True))) if inherited else own


def overlap(
    seen: Seen, dataset: Dataset, examples: pd.DataFrame, look_alikes: bool = True
) -> pd.Series:
    """For each of `examples`, why it is not new to the run, or an empty string."""
    everything = dataset.examples
    reasons = {
        "the same file": everything["content"].isin(seen.contents),
        "a file of the same name": everything["source"].isin(seen.sources),
    }
    if look_alikes:
        places = dataset.places_of(examples["source"])
        for kind, matched in dataset.search.matching(places, seen._asdict()).items():
            names = dataset.files.index[places[matched]]
            reasons[kind.words] = everything["source"].isin(names)
    known = np.any(list(reasons.values()), axis=0)
    kin = everything["group"].isin(everything["group"][known])
    kin |= _names(dataset, everything, any_form=True).isin(seen.groups).groupby(level=0).any()
    reasons[f"the same {dataset.unit}"] = kin
    why = pd.Series(np.select(list(reasons.values()), list(reasons), ""), everything.index)
    return why[examples.index]
