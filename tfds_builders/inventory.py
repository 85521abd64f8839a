"""Reads a catalog's files once: which are usable, which are the same, and their groups."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tfds_builders import memos
from tfds_builders.catalog import Catalog, Recording
from uatr_jax.duplicates.groups import join_groups
from uatr_jax.errors import FileError, UatrError, bullets
from uatr_jax.io import files
from uatr_jax.process.console import progress
from uatr_jax.process.threads import map_ahead


@dataclasses.dataclass(frozen=True)
class Entry:
    recording: Recording
    facts: Any
    """`AudioFacts` or `ImageFacts`."""
    stamp: list[int]
    prints: str
    """What its twins are found by, encoded."""
    group: str = ""

    @property
    def identified(self) -> bool:
        """Whether its vessel or scene was given, rather than guessed from names or likeness."""
        return self.recording.identified and bool(self.recording.groups)


def inspect_all(
    catalog: Catalog,
    inspect: Callable[[Path, Recording], tuple[dict[str, Any], str, list[str]]],
    facts: Callable[..., Any],
    settings: Any,
    skip_unreadable: bool,
) -> list[Entry]:
    """The readable files. `inspect` gives their facts, prints and flags, kept until they change."""
    key = files.fingerprint([str(catalog.root.resolve()), settings])
    memo = files.cache_dir("inventories") / f"{key}.json"
    known = memos.recall(memo)

    def look(recording: Recording) -> list[Any] | str:
        path, drawn = catalog.root / recording.source, repr(recording.annotation)
        try:
            now, before = files.stamp(path), known.get(recording.source, [])
            return before if before[:2] == [now, drawn] else [now, drawn, *inspect(path, recording)]
        except FileError as error:
            return error.cause

    listed = catalog.recordings
    results = progress("Checking", map_ahead(look, listed), total=len(listed), unit="file")
    found = {one.source: result for one, result in zip(listed, results, strict=True)}
    if found != known:
        files.write_text(memo, json.dumps(found))

    faults = catalog.faults | {name: why for name, why in found.items() if isinstance(why, str)}
    if faults and not skip_unreadable:
        total = len(found) + len(catalog.faults)
        raise UatrError(
            f"Cannot read {len(faults):,} of {total:,} {catalog.noun}s in {catalog.root}:"
            + bullets([f"{source}: {cause}" for source, cause in faults.items()])
            + "\nMend or remove them, or go on without them: --config.data.skip_unreadable=True"
        )
    for source, cause in faults.items():
        catalog.left_out[f"unreadable: {cause}"].append(source)
    catalog.flagged = {name: own[-1] for name, own in found.items() if name not in faults}
    return [
        Entry(one, facts(**own), stamp, prints)
        for one in listed
        if one.source not in faults
        for stamp, _, own, prints, _ in [found[one.source]]
    ]


def with_groups(entries: Sequence[Entry], originals: Sequence[int] = ()) -> list[Entry]:
    names = [entry.recording.groups or (entry.recording.source,) for entry in entries]
    groups = join_groups(names, [entry.facts.digest for entry in entries], originals)
    return [dataclasses.replace(e, group=g) for e, g in zip(entries, groups, strict=True)]
