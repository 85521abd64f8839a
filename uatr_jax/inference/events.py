"""Runs of windows with one label, as Raven and Audacity read them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uatr_jax.inference.findings import Finding
from uatr_jax.io import tables
from uatr_jax.metrics import PRESENT_FROM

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


def _own_spans(windows: np.ndarray) -> np.ndarray:
    """Neighbours share their overlap equally, so that events overlap only if their sounds do."""
    spans = windows.copy()
    halfway = (windows[:-1, 1] + windows[1:, 0]) / 2
    spans[:-1, 1] = np.minimum(spans[:-1, 1], halfway)
    spans[1:, 0] = np.maximum(spans[1:, 0], halfway)
    return spans


def _runs(spans: np.ndarray, counted: np.ndarray, scores: np.ndarray, label: str) -> list[Event]:
    edges = np.flatnonzero(np.diff(counted, prepend=False, append=False))
    return [
        Event(spans[first, 0], spans[stop - 1, 1], label, scores[first:stop].mean())
        for first, stop in edges.reshape(-1, 2)
    ]


def merge(
    finding: Finding, classes: Sequence[str], multi_label: bool, least_confidence: float = 0.0
) -> list[Event]:
    """Unknown windows, and those below `least_confidence`, end an event and belong to none.

    With several labels each class has its own events, and `least_confidence` is their threshold.
    """
    spans, is_known = _own_spans(finding.places), finding.confidence > 0
    if multi_label:
        is_named = finding.scores >= (least_confidence or PRESENT_FROM)
    else:
        is_named = np.array(finding.labels)[:, None] == np.array(classes)
        is_named &= finding.scores >= least_confidence
    return sorted(
        event
        for label, named, scores in zip(classes, is_named.T, finding.scores.T, strict=True)
        for event in _runs(spans, named & is_known, scores, label)
    )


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
