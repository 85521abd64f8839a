"""Reads a catalog's recordings once: which are usable, which are the same, and their groups."""

import collections
import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from scipy.cluster.hierarchy import DisjointSet

from tfds_builders.catalog import Catalog, Recording
from uatr_jax import files, media
from uatr_jax.console import progress
from uatr_jax.errors import UatrError, bullets
from uatr_jax.threads import map_ahead


@dataclasses.dataclass(frozen=True)
class Entry:
    recording: Recording
    facts: media.AudioFacts
    group: str
    stamp: list[int]


def stamp(path: Path) -> list[int]:
    """Changes when the file does, even if its size and modification time are put back."""
    try:
        status = path.stat()
    except OSError as error:
        raise media.AudioError(path, error.strerror or str(error)) from None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _inspect_all(catalog: Catalog, channel: int | None) -> dict[str, Any]:
    """`[stamp, facts]` or the cause of failure for each source, reading only what has changed."""
    key = files.fingerprint([str(catalog.root.resolve()), channel])
    memo = files.cache_dir("inventories") / f"{key}.json"
    known = json.loads(memo.read_text(encoding="utf-8")) if memo.exists() else {}

    def inspect(source: str) -> list[Any] | str:
        path = catalog.root / source
        try:
            now = stamp(path)
            if known.get(source, [None])[0] == now:
                return known[source]
            return [now, dataclasses.asdict(media.inspect_audio(path, channel))]
        except media.AudioError as error:
            return error.cause

    sources = [recording.source for recording in catalog.recordings]
    results = progress("Checking", map_ahead(inspect, sources), total=len(sources), unit="file")
    found = dict(zip(sources, results, strict=True))
    if found != known:
        files.write_text(memo, json.dumps(found))
    return found


def join_groups(recordings: Sequence[Recording], digests: Sequence[str]) -> list[str]:
    """Names each recording's group, joining those that share a possible vessel or their sound."""
    links = DisjointSet()
    names = [recording.groups or (recording.source,) for recording in recordings]
    for own, digest in zip(names, digests, strict=True):
        links.add(("sound", digest))
        for name in own:
            links.add(("name", name))
            links.merge(("sound", digest), ("name", name))
    joined = {}
    for subset in links.subsets():
        members = sorted(name for kind, name in subset if kind == "name")
        title = " + ".join(members[:3] + [f"{len(members) - 3} more"] * (len(members) > 3))
        joined.update(dict.fromkeys(members, title))
    return [joined[own[0]] for own in names]


def take_inventory(catalog: Catalog, channel: int | None, skip_unreadable: bool) -> list[Entry]:
    found = _inspect_all(catalog, channel)
    faults = {source: cause for source, cause in found.items() if isinstance(cause, str)}
    if faults and not skip_unreadable:
        raise UatrError(
            f"Cannot read {len(faults):,} of {len(found):,} recordings in {catalog.root}:"
            + bullets([f"{source}: {cause}" for source, cause in faults.items()])
            + "\nMend or remove them, or go on without them: --config.data.skip_unreadable=True"
        )
    for source, cause in faults.items():
        catalog.left_out[f"unreadable: {cause}"].append(source)
    readable = [recording for recording in catalog.recordings if recording.source not in faults]
    stamps = [found[recording.source][0] for recording in readable]
    facts = [media.AudioFacts(**found[recording.source][1]) for recording in readable]
    groups = join_groups(readable, [one.digest for one in facts])
    return [Entry(*fields) for fields in zip(readable, facts, groups, stamps, strict=True)]


def describe_copies(entries: Sequence[Entry]) -> list[str]:
    by_sound = collections.defaultdict(list)
    for entry in entries:
        by_sound[entry.facts.digest].append(entry.recording)
    copies = [same for same in by_sound.values() if len(same) > 1]
    disputed = [same for same in copies if len({recording.label for recording in same}) > 1]
    return [
        f"{title} ({len(sets):,}), such as {' = '.join(one.source for one in sets[0][:3])}"
        for title, sets in (
            ("Sets of identical recordings, kept together", copies),
            ("Sets of identical recordings with different labels", disputed),
        )
        if sets
    ]
