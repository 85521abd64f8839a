"""Reads a catalog's files once: which are usable, which are the same, and their groups."""

import collections
import dataclasses
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from scipy.cluster.hierarchy import DisjointSet

from tfds_builders import memos
from tfds_builders.catalog import Catalog, Recording
from uatr_jax import files
from uatr_jax.console import progress
from uatr_jax.errors import FileError, UatrError, bullets
from uatr_jax.threads import map_ahead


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


def join_groups(
    recordings: Sequence[Recording], digests: Sequence[str], originals: Sequence[int] = ()
) -> list[str]:
    """Names each file's group, joining those that share a possible vessel or their contents.

    `originals` has, for each, the index of one that it is a near-copy or a piece of.
    """
    links = DisjointSet()
    names = [recording.groups or (recording.source,) for recording in recordings]
    for own, digest in zip(names, digests, strict=True):
        links.add(("contents", digest))
        for name in own:
            links.add(("name", name))
            links.merge(("contents", digest), ("name", name))
    for copy, original in enumerate(originals):
        links.merge(("contents", digests[copy]), ("contents", digests[original]))
    joined = {}
    for subset in links.subsets():
        members = sorted(name for kind, name in subset if kind == "name")
        title = " + ".join(members[:3] + [f"{len(members) - 3} more"] * (len(members) > 3))
        joined.update(dict.fromkeys(members, title))
    return [joined[own[0]] for own in names]


def with_groups(entries: Sequence[Entry], originals: Sequence[int] = ()) -> list[Entry]:
    recordings, digests = [e.recording for e in entries], [e.facts.digest for e in entries]
    groups = join_groups(recordings, digests, originals)
    return [dataclasses.replace(e, group=g) for e, g in zip(entries, groups, strict=True)]


def describe_copies(entries: Sequence[Entry], noun: str) -> list[str]:
    by_contents = collections.defaultdict(list)
    for entry in entries:
        by_contents[entry.facts.digest].append(entry.recording)
    copies = [same for same in by_contents.values() if len(same) > 1]
    disputed = [same for same in copies if len({frozenset(one.labels) for one in same}) > 1]
    return [
        f"{title} ({len(sets):,}), such as {' = '.join(one.source for one in sets[0][:3])}"
        for title, sets in (
            (f"Sets of identical {noun}s, kept together", copies),
            (f"Sets of identical {noun}s with different labels", disputed),
        )
        if sets
    ]
