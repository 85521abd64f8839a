"""A prepared dataset: examples by index, and what is known of each without decoding it."""

import dataclasses
import threading
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from tfds_builders import BUILDERS, AudioClips
from tfds_builders.clips import SPLIT
from tfds_builders.inventory import describe_copies
from uatr_jax.config import DataSettings
from uatr_jax.console import count
from uatr_jax.errors import UatrError, bullets, unknown_choice

# Below the smallest step of 24-bit audio.
DIGITAL_SILENCE_DB = -150


@dataclasses.dataclass(frozen=True)
class Source:
    name: str
    classes: list[str]
    examples: pd.DataFrame
    """A row an example: `source`, `start_s`, `label`, `group`, `identified` (whether its group
    is really known) and `content` (equal for identical recordings)."""
    unit: str
    """What a group is, such as "vessel"."""
    fingerprint: str
    summary: list[str]
    """What was found, and what was left out and why."""
    read: Callable[[Sequence[int] | np.ndarray], np.ndarray]

    @property
    def simulated(self) -> bool:
        return self.name == "simulated"

    @property
    def labels(self) -> np.ndarray:
        return pd.Index(self.classes).get_indexer(self.examples["label"]).astype(np.int32)


def load(data: DataSettings, sample_rate: int) -> Source:
    """Prepares the dataset, unless it is cached."""
    if data.name not in BUILDERS:
        raise UatrError(unknown_choice("data.name", data.name, BUILDERS))
    builder = BUILDERS[data.name](sample_rate=sample_rate, **dict(data))
    builder.download_and_prepare()
    prepared = _index(builder)
    silent = _silent(prepared, data.silence_db)
    examples, places = prepared[~silent].reset_index(drop=True), np.flatnonzero(~silent)
    for name in prepared.loc[silent, "source"]:
        builder.catalog.left_out["silent clips (data.silence_db)"].append(name)
    if len(classes := sorted(set(examples["label"]))) < 2:
        raise UatrError(
            f"Training needs two classes or more, and {builder.catalog.root} has usable recordings "
            f"of {f'{classes[0]!r} alone' if classes else 'none'}."
            + bullets(builder.catalog.describe_left_out())
        )
    clips, reading = builder.as_data_source(SPLIT), threading.Lock()

    def read(rows: Sequence[int] | np.ndarray) -> np.ndarray:
        with reading:  # An ArrayRecord reader keeps a position.
            return np.stack([clips[place]["audio"] for place in places[rows].tolist()])

    summary, unit = _summarise(builder, examples), builder.catalog.unit
    return Source(data.name, classes, examples, unit, builder.fingerprint, summary, read)


def _silent(examples: pd.DataFrame, depth_db: float | None) -> pd.Series:
    """Clips of digital silence, or `depth_db` below the 90th percentile of their recording's."""
    if depth_db is None:
        return pd.Series(False, examples.index)
    sounding = examples["level_db"].where(examples["level_db"] > DIGITAL_SILENCE_DB)
    loud = sounding.groupby(examples["source"]).transform("quantile", 0.9)
    return ~(sounding >= loud - depth_db)


def _index(builder: AudioClips) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "source": entry.recording.source,
            "start_s": clip * builder.clip_samples / builder.sample_rate,
            "label": entry.recording.label,
            "group": entry.group,
            "identified": entry.recording.identified,
            "content": entry.facts.digest,
            "level_db": level_db,
        }
        for entry, levels in zip(builder.entries, builder.levels_db, strict=True)
        for clip, level_db in enumerate(levels)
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
    tails_s = seconds - sum(map(len, builder.levels_db)) * clip_s
    return [
        f"{examples['label'].nunique()} classes: {amounts(examples)}",
        *(f"{label}: {amounts(rows)}" for label, rows in examples.groupby("label")),
        f"Recorded at {', '.join(map(str, rates))} Hz; "
        f"{clip_s:g} s clips at {builder.sample_rate} Hz",
        *([f"Left out, ends shorter than a clip: {tails_s:,.0f} s in all"] if tails_s >= 1 else []),
        *builder.catalog.describe_left_out(),
        *describe_copies(builder.entries),
    ]
