"""Knows a run's own data and split again, even if the files would now be grouped otherwise."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfds_builders import copies, flips
from tfds_builders.inventory import Entry, join_groups
from tfds_builders.pictures import class_sizes
from uatr_jax import images, tables
from uatr_jax.config import DataSettings
from uatr_jax.data import splits
from uatr_jax.data.source import Source
from uatr_jax.threads import map_ahead


class Stored(NamedTuple):
    """What a run's folder says of its data."""

    manifest: Mapping[str, Any]
    rows: Sequence[Mapping[str, str]]
    """Of `split.csv`."""


def _first_release_groups(source: Source) -> dict[str, str]:
    """The groups of the first release, which joined no sound, and no image turned obliquely."""
    entries, originals = source.builder.inspected, []

    def signatures_of(entry: Entry) -> list[np.ndarray]:
        path = source.builder.catalog.root / entry.recording.source
        grey = images.read_image(path, literal=True).pixels.convert("F")
        drawn = entry.facts.boxes if entry.recording.annotation else []
        return [flips.signature(grey, box) for box in [None, *drawn]]

    if source.file == "image":
        signatures = list(map_ahead(signatures_of, entries))
        owners = np.repeat(np.arange(len(entries)), [len(own) for own in signatures])
        originals = copies.group_copies(
            np.concatenate(signatures), owners, class_sizes(entries), search=flips.compare_in_full
        ).groups.tolist()
    recordings = [entry.recording for entry in entries]
    groups = join_groups(recordings, [entry.facts.digest for entry in entries], originals)
    return {one.source: group for one, group in zip(recordings, groups, strict=True)}


def _could_be_in(entry: Entry, group: str) -> bool:
    """Whether `group` is named after the file's given group, or after the file itself."""

    def spelling(name: str) -> str:
        return tables.tidy(name).casefold().removesuffix(".0")

    names = (*entry.recording.groups, entry.recording.source)
    return group.endswith(" more") or any(
        f" + {spelling(name)} + " in f" + {' + '.join(map(spelling, group.split(' + ')))} + "
        for name in names
    )


def is_own_data(source: Source, stored: Stored) -> bool:
    """Whether these are the run's files, with its labels and the groups that it was given."""
    manifest = stored.manifest
    if manifest["data_fingerprint"] == source.fingerprint:
        return True
    if "given_fingerprint" in manifest:
        return manifest["given_fingerprint"] == source.given_fingerprint
    # The first release stored only the fingerprint that has its own groups in it.
    entries = {entry.recording.source.strip(): entry for entry in source.builder.entries}
    listed = {row["source"]: row["group"] for row in stored.rows}
    if manifest.get("files", len(entries)) != len(entries) or not all(
        name in entries and _could_be_in(entries[name], group) for name, group in listed.items()
    ):
        return False
    groups = _first_release_groups(source) if len(listed) < len(entries) else {}
    groups |= {entries[name].recording.source: group for name, group in listed.items()}
    earlier = source.builder.fingerprint_with(lambda entry: groups[entry.recording.source])
    return earlier == manifest["data_fingerprint"]


def restore_split(source: Source, data: DataSettings, stored: Stored) -> splits.Split:
    """The run's own parts and groups, judged by the groups that are found now."""
    listed = {(row["source"], round(float(row["start_s"]), 3)): row for row in stored.rows}
    examples = source.examples
    places = zip(examples["source"].str.strip(), examples["start_s"].tolist(), strict=True)
    rows = {
        index: listed[name, round(start_s, 3)]
        for index, (name, start_s) in zip(examples.index, places, strict=True)
        if (name, round(start_s, 3)) in listed
    }
    own = pd.DataFrame(list(rows.values()), list(rows), ["group", "part"])
    table = examples.loc[own.index].assign(group=own["group"], part=own["part"])
    return splits.assessed(source, data, table)
