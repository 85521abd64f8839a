"""A prepared dataset: examples by index, and what is known of each without decoding it."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

import tfds_builders
from tfds_builders import AudioClips, ImageSet
from tfds_builders.inventory import Entry, describe_copies
from tfds_builders.prepared import Prepared
from uatr_jax import files, images
from uatr_jax.config import DataSettings
from uatr_jax.console import count
from uatr_jax.errors import UatrError, bullets, unknown_choice
from uatr_jax.media import DIGITAL_SILENCE_DB


@dataclasses.dataclass(frozen=True)
class Source:
    name: str
    classes: list[str]
    examples: pd.DataFrame
    """A row an example: `source`, `start_s`, `label`, `group`, `identified` (whether its group
    is really known) and `content` (equal for identical files). A crop's `start_s` is the number
    of its box. A scene also has `boxes` (in pixels), `box_labels`, `width` and `height`."""
    unit: str
    """What a group is, such as "vessel"."""
    fingerprint: str
    summary: list[str]
    """What was found, and what was left out and why."""
    read: Callable[[Sequence[int] | np.ndarray], np.ndarray]
    example: str = "clip"
    file: str = "recording"
    """What an example is, and what it comes from."""
    builder: Any = None

    @property
    def has_boxes(self) -> bool:
        return "boxes" in self.examples

    @property
    def class_counts(self) -> np.ndarray:
        """`[examples, classes]`: how many targets of each class an example shows."""
        named = self.examples["box_labels" if self.has_boxes else "label"].explode().dropna()
        counts = np.zeros((len(self.examples), len(self.classes)), int)
        np.add.at(counts, (named.index, pd.Index(self.classes).get_indexer(named)), 1)
        return counts

    @property
    def contents_fingerprint(self) -> str:
        """Of the files, labels and groups. Unlike `fingerprint`, not of how they were read."""
        return files.fingerprint(
            [(e.facts.digest, e.recording.labels, e.group) for e in self.builder.entries]
        )

    @functools.cached_property
    def given_fingerprint(self) -> str:
        """`fingerprint`, with the groups that were given and not those that the search found."""
        return self.builder.fingerprint_with(lambda entry: entry.recording.groups)

    @property
    def simulated(self) -> bool:
        return self.name == "simulated"

    @property
    def labels(self) -> np.ndarray:
        return pd.Index(self.classes).get_indexer(self.examples["label"]).astype(np.int32)


def _builder_of(data: DataSettings, medium: str) -> type[Prepared]:
    tables: dict[str, Any] = {"audio": tfds_builders.AUDIO, "image": tfds_builders.IMAGES}
    if medium == "image" and "+" in data.name:
        return tfds_builders.Merged
    if data.name in tables[medium]:
        return tables[medium][data.name]
    if any(data.name.partition("+")[0] in table for table in tables.values()):
        remedy = {
            "audio": "images need --config.frontend.name=image, or configs/sonar_mobilevit.py",
            "image": "recordings need a config such as configs/bahtnet.py",
        }
        raise UatrError(f"This config reads {medium} files, not {data.name}: {remedy[medium]}.")
    raise UatrError(unknown_choice("data.name", data.name, tables[medium]))


def inventory(data: DataSettings, medium: str, **reading: Any) -> Prepared:
    """Checks and groups the files, and prepares nothing."""
    return _builder_of(data, medium)(**reading, **dict(data))


def load(data: DataSettings, medium: str, **reading: Any) -> Source:
    """Prepares the dataset, unless it is cached. `reading` holds the builder's own options."""
    builder: Any = inventory(data, medium, **reading)
    builder.download_and_prepare()
    prepared = _index(builder) if medium == "audio" else _index_images(builder)
    if medium == "audio" and data.silence_db is not None:
        silent = _silent(prepared, data.silence_db)
        builder.catalog.left_out["silent clips (data.silence_db)"] += list(
            prepared["source"][silent]
        )
        prepared = prepared[~silent]
    examples, places, catalog = (
        prepared.reset_index(drop=True),
        prepared.index.to_numpy(),
        builder.catalog,
    )
    classes = builder.classes if "boxes" in examples else sorted(set(examples["label"]))
    for recording in catalog.recordings:
        for label in set(recording.labels).difference(classes):
            catalog.left_out[f"the whole of the class {label}"].append(recording.source)
    records, lock = builder.as_data_source(builder.split), threading.Lock()

    def read(rows: Sequence[int] | np.ndarray) -> np.ndarray:
        with lock:  # An ArrayRecord reader keeps a position.
            batch = np.stack([records[place][medium] for place in places[rows].tolist()])
        return images.to_unit(batch) if medium == "image" else batch

    summary = [
        *(_summarise if medium == "audio" else _summarise_images)(builder, examples),
        *_describe_capping(builder),
        *catalog.describe_left_out(),
        *describe_copies(builder.entries, catalog.noun),
    ]
    return Source(
        name=data.name,
        classes=classes,
        examples=examples,
        unit=catalog.unit,
        fingerprint=builder.fingerprint,
        summary=summary,
        read=read,
        example=builder.example,
        file=catalog.noun,
        builder=builder,
    )


def load_checked(data: DataSettings, medium: str, **reading: Any) -> Source:
    """`load`, for training: a slip in `data.rename`, or a classifier's single class, is refused."""
    source = load(data, medium, **reading)
    for name in source.builder.catalog.not_renamed:
        raise UatrError(f"data.rename: {unknown_choice('class', name, source.classes)}")
    if len(source.classes) < 2 and not source.has_boxes:
        catalog, classes = source.builder.catalog, source.classes
        raise UatrError(
            f"Training needs two classes or more, and {catalog.root} has usable {source.file}s "
            f"of {f'{classes[0]!r} alone' if classes else 'none'}."
            + bullets(catalog.describe_left_out())
        )
    return source


def _silent(examples: pd.DataFrame, depth_db: float) -> pd.Series:
    """Clips of digital silence, or `depth_db` below the 90th percentile of their recording's."""
    sounding = examples["level_db"].where(examples["level_db"] > DIGITAL_SILENCE_DB)
    loud = sounding.groupby(examples["source"]).transform("quantile", 0.9)
    return ~(sounding >= loud - depth_db)


def _row(entry: Entry, start_s: float, label: str) -> dict[str, Any]:
    return {
        "source": entry.recording.source,
        "start_s": start_s,
        "label": label,
        "group": entry.group,
        "identified": entry.identified,
        "content": entry.facts.digest,
    }


def _index_images(builder: ImageSet) -> pd.DataFrame:
    if not builder.scenes:
        return pd.DataFrame(
            _row(entry, number, label)
            for entry in builder.entries
            for number, label in enumerate(entry.recording.labels)
        )
    return pd.DataFrame(
        _row(entry, 0, " + ".join(sorted(set(entry.recording.labels))))
        | {key: getattr(entry.facts, key) for key in ("boxes", "width", "height")}
        | {"box_labels": entry.recording.labels}
        for entry in builder.entries
    )


def _summarise_images(builder: ImageSet, examples: pd.DataFrame) -> list[str]:
    targets = (
        examples.explode("box_labels").rename(columns={"label": "_", "box_labels": "label"})
        if builder.scenes
        else examples
    )
    target, unit = "target" if builder.scenes else "crop", builder.catalog.unit

    def amounts(rows: pd.DataFrame) -> str:
        files, groups = (
            count(rows["source"].nunique(), "image"),
            count(rows["group"].nunique(), unit),
        )
        return f"{files}, {groups}, {count(rows['label'].count(), target)}"

    largest = examples.groupby("group")["source"].nunique().max()
    lines = [f"{len(builder.classes)} classes: {amounts(targets)}"]
    lines += [f"{label}: {amounts(rows)}" for label, rows in targets.groupby("label")]
    lines.append(
        f"Copies and near-copies share a {unit}; the largest has {count(largest, 'image')}"
    )
    return lines


def _describe_capping(builder: Prepared) -> list[str]:
    if not builder.parted:
        return []
    return [
        f"{count(builder.parted, builder.catalog.noun)} still resemble one in another group: "
        "joining them would make groups too large to split"
    ]


def _describe_joined(builder: AudioClips) -> list[str]:
    groups = builder.grouping.groups
    joined = np.bincount(groups)[groups] > 1
    if not joined.any():
        return []
    return [
        f"{count(joined.sum(), 'recording')} are copies or pieces of {len(set(groups[joined])):,}, "
        "and stay together"
    ]


def _index(builder: AudioClips) -> pd.DataFrame:
    return pd.DataFrame(
        _row(entry, start / builder.sample_rate, label) | {"level_db": level_db}
        for entry, levels in zip(builder.entries, builder.levels_db, strict=True)
        for (start, label), level_db in zip(builder.places(entry), levels, strict=False)
    )


def _summarise(builder: AudioClips, examples: pd.DataFrame) -> list[str]:
    clip_s = builder.clip_samples / builder.sample_rate

    def amounts(rows: pd.DataFrame) -> str:
        # One entry, not two, where the groups are the recordings.
        numbers = {"recording": rows["source"].nunique()}
        numbers.setdefault(builder.catalog.unit, rows["group"].nunique())
        counts = [count(number, noun) for noun, number in (numbers | {"clip": len(rows)}).items()]
        return f"{', '.join(counts)}, {len(rows) * clip_s / 3600:.2f} hours"

    rates = sorted({entry.facts.sample_rate for entry in builder.entries})
    seconds = sum(entry.facts.seconds for entry in builder.entries)
    timed = any(entry.recording.spans for entry in builder.entries)
    unused = "outside the listed times, or too short" if timed else "ends shorter than a clip"
    tails_s = seconds - sum(map(len, builder.levels_db)) * clip_s
    return [
        f"{examples['label'].nunique()} classes: {amounts(examples)}",
        *(f"{label}: {amounts(rows)}" for label, rows in examples.groupby("label")),
        f"Recorded at {', '.join(map(str, rates))} Hz; "
        f"{clip_s:g} s clips at {builder.sample_rate} Hz",
        *_describe_joined(builder),
        *([f"Left out, {unused}: {tails_s:,.0f} s in all"] if tails_s >= 1 else []),
    ]
