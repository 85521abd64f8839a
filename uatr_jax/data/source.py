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
    if len(builder.classes) < 2:
        raise UatrError(
            f"Training needs two classes or more, and {builder.catalog.root} has usable recordings "
            f"of {builder.classes[0]!r} alone.{bullets(builder.catalog.describe_left_out())}"
        )
    builder.download_and_prepare()
    clips, reading = builder.as_data_source(SPLIT), threading.Lock()

    def read(rows: Sequence[int] | np.ndarray) -> np.ndarray:
        with reading:  # An ArrayRecord reader keeps a position.
            return np.stack([clips[int(row)]["audio"] for row in rows])

    examples = _index(builder)
    summary = _summarise(builder, examples)
    unit = builder.catalog.unit
    return Source(data.name, builder.classes, examples, unit, builder.fingerprint, summary, read)


def _index(builder: AudioClips) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "source": entry.recording.source,
            "start_s": clip * builder.clip_samples / builder.sample_rate,
            "label": entry.recording.label,
            "group": entry.group,
            "identified": entry.recording.identified,
            "content": entry.facts.digest,
        }
        for entry, levels in zip(builder.entries, builder.levels_db, strict=True)
        for clip in range(len(levels))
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
    tails_s = sum(entry.facts.seconds for entry in builder.entries) - len(examples) * clip_s
    return [
        f"{len(builder.classes)} classes: {amounts(examples)}",
        *(f"{label}: {amounts(rows)}" for label, rows in examples.groupby("label")),
        f"Recorded at {', '.join(map(str, rates))} Hz; {clip_s:g} s clips at {builder.sample_rate} Hz",
        *([f"Left out, ends shorter than a clip: {tails_s:,.0f} s in all"] if tails_s >= 1 else []),
        *builder.catalog.describe_left_out(),
        *describe_copies(builder.entries),
    ]
