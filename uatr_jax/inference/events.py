"""Runs of windows with one label, as Raven and Audacity read them."""

import itertools
from typing import NamedTuple

from uatr_jax.inference.findings import Finding
from uatr_jax.io import tables

RAVEN_COLUMNS = (
    "Selection",
    "View",
    "Channel",
    "Begin Time (s)",
    "End Time (s)",
    "Low Freq (Hz)",
    "High Freq (Hz)",
    "Begin File",
    "Annotation",
    "Confidence",
)


class Event(NamedTuple):
    start_s: float
    end_s: float
    label: str
    confidence: float
    """The mean of its windows'."""


def merge(finding: Finding, least_confidence: float = 0.0) -> list[Event]:
    """Unknown windows, and those below `least_confidence`, end an event and belong to none."""
    counted = (finding.confidence > 0) & (finding.confidence >= least_confidence)
    events = []
    for (label, counts), run in itertools.groupby(
        range(len(counted)), lambda n: (finding.labels[n], counted[n])
    ):
        if counts:
            rows = list(run)
            start, end = finding.places[rows[0], 0], finding.places[rows[-1], 1]
            events.append(Event(start, end, label, finding.confidence[rows].mean()))
    return events


def raven_table(events: list[Event], recording: str, channel: int | None, top_hz: float) -> str:
    rows = (
        [
            number,
            "Spectrogram 1",
            (channel or 0) + 1,
            f"{start:.6f}",
            f"{end:.6f}",
            "0.0",  # crowsetta refuses a column of integers.
            f"{top_hz:.1f}",
            recording,
            label,
            f"{confidence:.4f}",
        ]
        for number, (start, end, label, confidence) in enumerate(events, 1)
    )
    return tables.as_text((RAVEN_COLUMNS, *rows), delimiter="\t")


def same_selections(stored: bytes, table: bytes) -> bool:
    """A stored table may give the low frequency as `0`."""
    return stored in (table, table.replace(b"\t0.0\t", b"\t0\t"))


def audacity_labels(events: list[Event]) -> str:
    rows = ([f"{start:.6f}", f"{end:.6f}", label] for start, end, label, _ in events)
    return tables.as_text(rows, delimiter="\t")
