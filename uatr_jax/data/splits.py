"""Train, validation and test sets, and a plain statement of what they keep apart."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd

from uatr_jax.config import DataSettings
from uatr_jax.data import leakage
from uatr_jax.data.dataset import Dataset
from uatr_jax.data.leakage import Leakage
from uatr_jax.data.split_file import check_parts, read_parts
from uatr_jax.data.stratify import deal
from uatr_jax.errors import UatrError, bullets
from uatr_jax.io import files
from uatr_jax.process.console import count
from uatr_jax.types import PARTS

# What stays together. Identical recordings share a group and a content, so they never part.
KEYS = {"group": ["group"], "recording": ["content"], "clip": ["content", "start_s"]}


@dataclasses.dataclass(frozen=True)
class Split:
    table: pd.DataFrame
    """The source's examples that are in use, under their indices, each with its `part`."""
    protocol: str
    leakage: Leakage

    @property
    def leaks(self) -> bool | None:
        """Whether a group is on both sides; None where that cannot be verified."""
        return self.leakage.leaks

    def rows(self, part: str) -> np.ndarray:
        return self.table.index[self.table["part"] == part].to_numpy()

    @property
    def fingerprint(self) -> str:
        return files.fingerprint([self.rows(part).tolist() for part in PARTS])

    def sizes(self) -> dict[str, dict[str, int]]:
        return {
            part: {"examples": len(rows), "groups": rows["group"].nunique()}
            for part in PARTS
            for rows in [self.table[self.table["part"] == part]]
        }


def check_choice(data: DataSettings) -> None:
    """Refuses a split that cannot be made, without waiting for the data to be prepared."""
    if data.split in KEYS:
        return
    if not Path(data.split).expanduser().is_file():
        raise UatrError(
            f"data.split is {data.split!r}, which is neither a CSV file nor one of: "
            "group (by vessel where known), recording, clip."
        )
    if data.folds:
        raise UatrError("data.folds cannot be used with a split file, which fixes the sets.")


def make(dataset: Dataset, data: DataSettings) -> Split:
    split = make_unchecked(dataset, data)
    if data.split not in KEYS:
        check_parts(Path(data.split), dataset, split.table)
    return split


def make_unchecked(dataset: Dataset, data: DataSettings) -> Split:
    """Lets a split file lack a part or a class, and part identical files."""
    check_choice(data)
    if data.split in KEYS:
        parts = _draw_parts(dataset, data)
    else:
        parts = read_parts(Path(data.split).expanduser(), dataset)
    table = _thinned(dataset.examples.assign(part=parts).dropna(subset="part"), dataset, data)
    return assessed(dataset, data, table)


def assessed(dataset: Dataset, data: DataSettings, table: pd.DataFrame) -> Split:
    """The split that `table` holds, with what it does and does not keep apart."""
    found = leakage.assess(dataset, table["part"], by_clip=data.split == "clip")
    return Split(table, _describe(dataset, data, table) + found.text, found)


def _thinned(table: pd.DataFrame, dataset: Dataset, data: DataSettings) -> pd.DataFrame:
    """Keeps some of each class's training examples. A smaller choice lies within a larger."""
    train = table[table["part"] == "train"].sample(frac=1, random_state=data.split_seed)
    by_label = train.groupby("label")["label"]
    wanted = (data.train_share * by_label.transform("size")).round().clip(1, data.train_per_class)
    kept = by_label.cumcount() < wanted
    if dataset.multi_label and data.train_per_class:
        # Among the first of any of its classes, or a class that is never heard alone could vanish.
        present = dataset.class_counts[train.index] * kept.to_numpy()[:, None]
        kept &= ((present > 0) & (present.cumsum(0) <= data.train_per_class)).any(1)
    return table.drop(train.index[~kept])


def _noun(dataset: Dataset, data: DataSettings) -> str:
    return {"group": dataset.unit, "recording": dataset.file, "clip": dataset.example}[data.split]


def _draw_parts(dataset: Dataset, data: DataSettings) -> np.ndarray:
    # Only a dataset in which a selection crosses files has that column.
    is_joined = data.split == "recording" and "recording" in dataset.examples
    keys = ["recording"] if is_joined else KEYS[data.split]
    units = dataset.examples.groupby(keys, sort=True).ngroup().to_numpy()
    counts = np.zeros((units.max() + 1, len(dataset.classes)), int)
    np.add.at(counts, units, dataset.class_counts)
    noun = _noun(dataset, data)
    # Scenes without a target are dealt apart, so that a set's crops and scenes are split alike.
    empty = ~counts.any(1)
    counts = counts[~empty]

    def refuse(present: np.ndarray, least: int, needed: int) -> None:
        """`present` counts the units of each class. A detector needs targets, of any class."""
        short = np.broadcast_to(
            (present.sum() if dataset.has_boxes else present) < least, present.shape
        )
        if short.any() or not len(present):
            raise UatrError(_too_few(dataset, data, noun, (counts > 0).sum(0), short, needed))

    # With two folds, the half that is not under test still has to make two parts.
    needed = 4 if data.folds == 2 else max(data.folds, len(PARTS))
    refuse((counts > 0).sum(0), needed, needed)
    parts = np.zeros_like(empty, np.int64)
    parts[~empty] = _deal_parts(counts, data, needed)
    parts[empty] = _deal_parts(np.ones((empty.sum(), 1), int), data, needed)
    for part in range(len(PARTS)):
        refuse(counts[parts[~empty] == part].sum(0), 1, needed)
    return np.array(PARTS)[parts[units]]


def _deal_parts(counts: np.ndarray, data: DataSettings, piles: int) -> np.ndarray:
    rng = np.random.default_rng(data.split_seed)
    if not data.folds:
        return deal(counts, data.fractions, rng)
    rest = deal(counts, [1] * piles, rng) % data.folds != data.fold
    parts = np.full(len(counts), PARTS.index("test"))
    rng = np.random.default_rng([data.split_seed, data.fold + 1])
    parts[rest] = deal(counts[rest], data.fractions[:2], rng)
    return parts


def _too_few(
    dataset: Dataset,
    data: DataSettings,
    noun: str,
    have: np.ndarray,
    short: np.ndarray,
    needed: int,
) -> str:
    remedies = [f"add {noun}s of that class, or remove the class"]
    if data.folds > len(PARTS):
        remedies.append("lower --config.data.folds")
    if data.split == "group" and dataset.unit != "recording":
        remedies.append(f"use --config.data.split=recording, which lets {noun}s leak")
    elif (
        data.split == "group" and (dataset.examples.groupby("group")["content"].nunique() > 1).any()
    ):
        remedies.append("use --config.data.split=recording, which lets copies and pieces leak")
    if data.split != "clip":
        remedies.append(f"use --config.data.split=clip, which lets {dataset.file}s leak")
    classes = [f"{dataset.classes[i]} has {count(have[i], noun)}" for i in np.flatnonzero(short)]
    joined = "copies and pieces" if data.split == "group" else f"identical {dataset.file}s"
    return (
        f"Too few {noun}s to put every class in train, validation and test. Each class needs "
        f"{needed} that can be parted; {joined} count as one.{bullets(classes)}\n"
        f"To go on:{bullets(remedies)}"
    )


def _describe(dataset: Dataset, data: DataSettings, table: pd.DataFrame) -> str:
    thinned = data.train_share < 1 or data.train_per_class
    if data.split in KEYS:
        how = ":".join(f"{100 * share:g}" for share in data.fractions)
        how = f"fold {data.fold} of 0-{data.folds - 1} under test" if data.folds else how
        text = f"Split by {_noun(dataset, data)} ({how}, seed {data.split_seed})"
    else:
        text = f"Split as in {Path(data.split).name}"
        if not thinned and (unlisted := len(dataset.examples) - len(table)):
            text += f", without the {count(unlisted, dataset.example)} that it does not list"
    if thinned:
        text += f", training on only {count((table['part'] == 'train').sum(), dataset.example)}"
    return text
