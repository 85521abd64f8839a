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


Inspected = tuple[dict[str, Any], str, list[str]]
"""A file's facts, its prints and its flags."""


class Inventory:
    """What is known of a catalog's files. It is kept until they, or the `settings`, change."""

    def __init__(self, catalog: Catalog, settings: Any) -> None:
        key = files.fingerprint([str(catalog.root.resolve()), settings])
        self._catalog, self._memo = catalog, files.cache_dir("inventories") / f"{key}.json"
        self._stored = memos.recall(self._memo)
        self._known = dict(self._stored)

    def knows(self, recording: Recording) -> bool:
        try:
            stamp = files.stamp(self._catalog.root / recording.source)
        except FileError:
            return False
        return self._known.get(recording.source, [])[:2] == [stamp, repr(recording.annotation)]

    def add(self, recording: Recording, stamp: list[int], inspected: Inspected) -> None:
        """`stamp` is from before the file was read."""
        self._known[recording.source] = [stamp, repr(recording.annotation), *inspected]

    def complete(
        self,
        inspect: Callable[[Path, Recording], Inspected],
        facts: Callable[..., Any],
        skip_unreadable: bool,
    ) -> list[Entry]:
        """Inspects the files that are not yet known, and gives all the readable ones."""
        catalog = self._catalog

        def look(recording: Recording) -> list[Any] | str:
            path = catalog.root / recording.source
            try:
                if not self.knows(recording):
                    self.add(recording, files.stamp(path), inspect(path, recording))
            except FileError as error:
                return error.cause
            return self._known[recording.source]

        listed = catalog.recordings
        results = progress("Checking", map_ahead(look, listed), total=len(listed), unit="file")
        found = {one.source: result for one, result in zip(listed, results, strict=True)}
        if found != self._stored:
            files.write_text(self._memo, json.dumps(found))

        causes = {name: cause for name, cause in found.items() if isinstance(cause, str)}
        faults = catalog.faults | causes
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
    recordings = [entry.recording for entry in entries]
    names = [(*(one.groups or (one.source,)), *one.ties) for one in recordings]
    groups = join_groups(names, [entry.facts.digest for entry in entries], originals)
    return [dataclasses.replace(e, group=g) for e, g in zip(entries, groups, strict=True)]
