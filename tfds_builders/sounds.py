"""The inventory of recordings. One reading of a file gives its facts, its flags and its print."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfds_builders.catalog import Catalog, Recording
from tfds_builders.inventory import Entry, Inspected, Inventory
from uatr_jax.duplicates import soundprints, twins
from uatr_jax.duplicates.search import SoundSearch
from uatr_jax.errors import FileError
from uatr_jax.io import audio, files
from uatr_jax.io.headers import chunks, compressed
from uatr_jax.process.console import progress
from uatr_jax.process.threads import map_ahead


class _Inspection:
    def __init__(self, opened: audio.Audio, path: Path, channel: int | None) -> None:
        self._opened, self._listener = opened, soundprints.Listener(opened.samplerate)
        self.examination = audio.Examination(opened, path, channel, self._listener.add)

    def finish(self) -> Inspected:
        facts = self.examination.finish()
        return vars(facts), self._listener.finish(), self._opened.flags


class SoundInventory(Inventory):
    def __init__(self, catalog: Catalog, channel: int | None) -> None:
        method = twins.method_of(audio, chunks, compressed, soundprints)
        super().__init__(catalog, [channel, catalog.literal, method])
        self._channel = channel

    def entries(self, skip_unreadable: bool) -> list[Entry]:
        """The readable recordings."""

        def inspect(path: Path, _: Recording) -> Inspected:
            with audio.open_audio(path, self._catalog.literal) as opened:
                return _Inspection(opened, path, self._channel).finish()

        return self.complete(inspect, audio.AudioFacts, skip_unreadable)

    def declared(self) -> list[Entry]:
        """The recordings that open, as far as their headers tell. A name stands for the digest."""

        def of_header(recording: Recording) -> Entry | None:
            path = self._catalog.root / recording.source
            with contextlib.suppress(FileError):
                stamp = files.stamp(path)
                with audio.open_audio(path, self._catalog.literal) as opened:
                    facts = audio.AudioFacts(opened.samplerate, opened.frames, recording.source)
                return Entry(recording, facts, stamp, prints="")
            return None

        listed = self._catalog.recordings
        opened = progress("Opening", map_ahead(of_header, listed), total=len(listed), unit="file")
        return list(filter(None, opened))

    @contextlib.contextmanager
    def inspecting(self, declared: Entry) -> Iterator[Iterator[audio.Samples]]:
        """Inspects a recording, and lends its blocks to the caller on the way."""
        path = self._catalog.root / declared.recording.source
        with audio.open_audio(path, self._catalog.literal) as opened:
            inspection = _Inspection(opened, path, self._channel)
            yield inspection.examination.blocks
            self.add(declared.recording, declared.stamp, inspection.finish())


def search_sounds(entries: Sequence[Entry]) -> SoundSearch:
    return SoundSearch(
        [entry.prints for entry in entries],
        names=[entry.recording.source for entry in entries],
        labels=[entry.recording.label for entry in entries],
        identified=[entry.identified for entry in entries],
        digests=[entry.facts.digest for entry in entries],
    )
