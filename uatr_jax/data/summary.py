"""The lines in which a run says what its dataset holds."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from uatr_jax.data.dataset import Dataset
from uatr_jax.io.tables import label_names
from uatr_jax.process.console import count


def _classes(dataset: Dataset) -> str:
    return "1 class" if len(dataset.classes) == 1 else f"{len(dataset.classes)} classes"


def by_class(dataset: Dataset, rows: pd.DataFrame) -> Iterable[tuple[str, pd.DataFrame]]:
    """An example with several labels counts towards each."""
    if dataset.multi_label:
        rows = rows.assign(label=rows["label"].map(label_names)).explode("label")
    return rows.groupby("label")


def of_mixtures(dataset: Dataset) -> list[str]:
    if not dataset.multi_label:
        return []
    mixed = dataset.examples[dataset.labels.sum(1) > 1]
    line = (
        f"Multi-label: {len(mixed):,} of {count(len(dataset), dataset.example)} with several labels"
    )
    if len(mixed):
        first = mixed.iloc[0]
        at = f" at {first['start_s']:g} s" if dataset.example == "clip" else ""
        line += f", such as {first['label']} in {first['source']}{at}"
    return [line]


def of_clips(dataset: Dataset, clip_s: float) -> list[str]:
    def amounts(rows: pd.DataFrame) -> str:
        # One entry, not two, where the groups are the recordings.
        numbers = {"recording": rows["source"].nunique()}
        numbers.setdefault(dataset.unit, rows["group"].nunique())
        counts = [count(number, noun) for noun, number in (numbers | {"clip": len(rows)}).items()]
        return f"{', '.join(counts)}, {len(rows) * clip_s / 3600:.2f} hours"

    examples, rates = dataset.examples, sorted(set(dataset.used_files["sample_rate"]))
    return [
        f"{_classes(dataset)}: {amounts(examples)}",
        *(f"{label}: {amounts(rows)}" for label, rows in by_class(dataset, examples)),
        *of_mixtures(dataset),
        f"Recorded at {', '.join(map(str, rates))} Hz; "
        f"{clip_s:g} s clips at {dataset.sample_rate} Hz",
        *of_joined(dataset),
    ]


def of_images(dataset: Dataset) -> list[str]:
    examples, unit = dataset.examples, dataset.unit
    targets, target = examples, "crop"
    if dataset.has_boxes:
        targets = examples.drop(columns="label").explode("box_labels")
        targets, target = targets.rename(columns={"box_labels": "label"}), "target"

    def amounts(rows: pd.DataFrame) -> str:
        files = count(rows["source"].nunique(), "image")
        groups = count(rows["group"].nunique(), unit)
        return f"{files}, {groups}, {count(rows['label'].count(), target)}"

    largest = examples.groupby("group")["source"].nunique().max()
    empty = targets[targets["label"].isna()]
    return [
        f"{_classes(dataset)}: {amounts(targets)}",
        *(f"{label}: {amounts(rows)}" for label, rows in by_class(dataset, targets)),
        *of_mixtures(dataset),
        *([f"Empty scenes: {amounts(empty)}"] if len(empty) else []),
        f"Copies and near-copies share a {unit}; the largest has {count(largest, 'image')}",
    ]


def of_joined(dataset: Dataset) -> list[str]:
    groups = dataset.search.grouping.groups
    joined = np.bincount(groups)[groups] > 1
    if not joined.any():
        return []
    return [
        f"{count(joined.sum(), dataset.file)} are copies or pieces of "
        f"{len(set(groups[joined])):,}, and stay together"
    ]


def of_capping(dataset: Dataset) -> list[str]:
    if not dataset.parted:
        return []
    return [
        f"{count(dataset.parted, dataset.file)} still resemble one in another group: "
        "joining them would make groups too large to split"
    ]


def of_identical(dataset: Dataset) -> list[str]:
    files = dataset.used_files
    files = files[files.duplicated("content", keep=False)]
    copies: dict[str, dict[str, frozenset[str]]] = {}
    for name, content, labels in zip(files.index, files["content"], files["labels"], strict=True):
        copies.setdefault(content, {})[name] = frozenset(labels)
    disputed = [same for same in copies.values() if len(set(same.values())) > 1]
    return [
        f"{title} ({len(sets):,}), such as {' = '.join(list(sets[0])[:3])}"
        for title, sets in (
            (f"Sets of identical {dataset.file}s, kept together", list(copies.values())),
            (f"Sets of identical {dataset.file}s with different labels", disputed),
        )
        if sets
    ]
