"""What a run of format 1 did not record of its data, worked out from the files themselves."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfds_builders import copies, flips
from tfds_builders.inventory import Entry, join_groups
from tfds_builders.pictures import class_sizes
from uatr_jax import images, tables
from uatr_jax.config import DataSettings
from uatr_jax.config.registry import validate
from uatr_jax.data import seen
from uatr_jax.data import source as sources
from uatr_jax.data.source import Source
from uatr_jax.errors import UatrError
from uatr_jax.runs.reading import Arrays, Reader, Rows
from uatr_jax.threads import map_ahead


def _groups_as_found(source: Source) -> dict[str, str]:
    """The search for copies joined no sound, and no image that was turned obliquely."""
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


def is_regrouped(source: Source, manifest: Mapping[str, Any], split: Rows) -> bool:
    """Whether these are the run's files and labels, which the search for copies groups anew.

    The only fingerprint in its `manifest` has the groups of that time in it.
    """
    entries = {entry.recording.source.strip(): entry for entry in source.builder.entries}
    listed = {row["source"]: row["group"] for row in split}
    if manifest.get("files", len(entries)) != len(entries) or not all(
        name in entries and _could_be_in(entries[name], group) for name, group in listed.items()
    ):
        return False
    groups = _groups_as_found(source) if len(listed) < len(entries) else {}
    groups |= {entries[name].recording.source: group for name, group in listed.items()}
    as_grouped = source.builder.fingerprint_with(lambda entry: groups[entry.recording.source])
    return as_grouped == manifest["data_fingerprint"]


def _with_prints(known: seen.Seen, run: Reader) -> seen.Seen:
    """Takes the prints by which copies are found from the run's files."""
    config, manifest = run.config(), run.manifest()
    download = "earlier" if config["data"].get("download") else False
    data = validate(DataSettings, config["data"] | {"download": download})
    reading = {
        key: value
        for key, value in config["frontend"].items()
        if key in (["sample_rate"] if manifest["medium"] == "audio" else ["image_size"])
    }
    if manifest["task"] == "detection":
        reading["scenes"] = True
    builder = sources.inventory(data, manifest["medium"], **reading)
    contents, names = set(known.contents), set(known.sources)
    used = [
        entry
        for entry in builder.entries
        if entry.facts.digest in contents or entry.recording.source in names
    ]
    return seen.with_prints(known, used, builder.catalog.noun)


def seen_by(run: Reader, stored: Arrays) -> seen.Seen:
    """Completes the `stored` arrays of `seen.npz`, which are none if the run has no such file."""
    used = [row for row in run.split() if row["part"] != "test"]
    if stored:
        known = seen.Seen(**stored)
    else:
        nothing = np.empty(0, str)
        known = seen.Seen(nothing, nothing, np.unique([row["source"] for row in used]))
    if known.has_prints:
        return known
    if not (stored and run.manifest()["simulated"]):
        # No subfolder was recorded as a vessel. A joined group is named after its first three.
        names = {seen._key(name) for row in used for name in row["group"].split(" + ")}
        known = known._replace(groups=np.union1d(known.groups, sorted(names)))
    with contextlib.suppress(UatrError):  # Its files may be gone.
        known = _with_prints(known, run)
    return known
