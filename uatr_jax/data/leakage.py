"""What a split keeps apart: a verdict where the groups can be trusted, and else a measurement."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from uatr_jax.data.dataset import Dataset
from uatr_jax.duplicates.twins import Kind
from uatr_jax.process.console import count

_UNKNOWN_GROUPS = {
    "recording": "Vessels are not known{}, so one may be heard on both sides",
    "image": "Scenes are not known{}, so one may be seen on both sides",
    "row": "Dataset.from_arrays was given no groups{}, so a vessel or scene may be on both sides",
}


@dataclasses.dataclass(frozen=True)
class Leakage:
    leaks: bool | None
    """Whether a group is in two sets. None, for unverified, if none is but the groups are unknown
    or were capped."""
    text: str
    """The end of the sentence that names the split, and any caveats."""
    twins: pd.DataFrame | None = None
    """Where unverified: the test files with a near twin in training, as `name_twins` gives them."""
    near_twins: Mapping[str, float] | None = None
    """Where unverified: how many test `examples` those files hold, and their `share`."""

    def as_result(self) -> dict[str, Any]:
        return {"leaks": self.leaks, "near_twins": self.near_twins}


def name_twins(dataset: Dataset, twins: np.ndarray) -> pd.DataFrame:
    """A row for each file that is `one` of some twins: its `source`, closest `twin`, and `kind`."""
    names = dataset.files.index.to_numpy(object)
    closest = twins[np.lexsort((-twins["likeness"], twins["kind"], twins["one"]))]
    closest = closest[np.unique(closest["one"], return_index=True)[1]]
    words = np.array([kind.words for kind in Kind], object)
    return pd.DataFrame(
        {
            "source": names[closest["one"]],
            "twin": names[closest["other"]],
            "kind": words[closest["kind"]],
        }
    )


def twins_in_training(dataset: Dataset, parts: pd.Series) -> pd.DataFrame:
    """The test files with a twin in training. `parts` is under the examples' indices."""
    names = dataset.examples["source"][parts.index]
    sides = [dataset.places_of(names[parts == part]) for part in ("test", "train")]
    if not all(map(len, sides)):
        return pd.DataFrame(columns=["source", "twin", "kind"])
    return name_twins(dataset, dataset.search.across(sides))


def describe_twins(examples: int, tested: int, example: str) -> str:
    return (
        f"{examples:,} of {count(tested, f'test {example}')} ({examples / max(tested, 1):.0%}) "
        f"{'has' if examples == 1 else 'have'} a near twin in training"
    )


def doubts(dataset: Dataset, examples: pd.DataFrame) -> list[str]:
    """Why keeping the groups of `examples` apart may not be enough."""
    if dataset.simulated:  # Each of its vessels and scenes is drawn independently.
        return []
    found, files = [], examples["source"].nunique()
    if unknown := examples["source"][~examples["identified"]].nunique():
        some = f" for {unknown:,} of {count(files, dataset.file)}" if unknown < files else ""
        found.append(_UNKNOWN_GROUPS[dataset.file].format(some))
    if dataset.parted:
        found.append("Groups of look-alikes were capped in size")
    return found


def assess(dataset: Dataset, parts: pd.Series, by_clip: bool) -> Leakage:
    """Judges the `parts` of some examples, under their indices, by the source's own groups."""
    examples = dataset.examples.loc[parts.index]
    caveats = doubts(dataset, examples)
    shared = (parts.groupby(examples["group"]).nunique() > 1).sum()
    if shared or by_clip:
        groups = count(examples["group"].nunique(), dataset.unit)
        verdict = f"LEAKING: {shared:,} of {groups} are in more than one set"
        return Leakage(True, ". ".join(["", verdict, *caveats]) + ".")
    if not caveats:
        return Leakage(False, f": no {dataset.unit} is in more than one set.")
    twins = twins_in_training(dataset, parts)
    twinned = examples["source"][parts == "test"].isin(twins["source"])
    measured = describe_twins(twinned.sum(), len(twinned), dataset.example)
    figures = {"examples": int(twinned.sum()), "share": float(twinned.sum() / max(len(twinned), 1))}
    return Leakage(None, ". ".join([f": unverified; {measured}", *caveats]) + ".", twins, figures)
