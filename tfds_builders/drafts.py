"""Shards that were written before the dataset's groups, and so its name, were known."""

import contextlib
import shutil
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path

import filelock

from tfds_builders.inventory import Entry
from tfds_builders.shards import Shard, Writer
from uatr_jax.process.console import progress
from uatr_jax.process.threads import map_ahead


class Draft:
    """A folder of datasets has room for one draft, so kills cannot leave more than that."""

    def __init__(self, root: Path) -> None:
        self.root, self.folder = root, root / ".draft"
        self._shards: list[Shard] = []
        self._choices: Mapping[str, object] = {}
        self._held = contextlib.ExitStack()
        weakref.finalize(self, self._held.close)  # A builder need never be prepared.
        if self.folder.exists() and self.claim(0):  # A killed process has left it.
            self.close()

    def claim(self, needed_bytes: int) -> bool:
        """False if another builder has the folder, or it cannot be written or lacks the room."""
        lock = filelock.FileLock(self.folder.with_suffix(".lock"), thread_local=False)
        try:
            self._held.enter_context(lock.acquire(blocking=False))
            self._held.callback(shutil.rmtree, self.folder, ignore_errors=True)
            shutil.rmtree(self.folder, ignore_errors=True)
            self.folder.mkdir()
        except OSError:  # A lock's timeout is one too.
            return False
        # Correcting a shard takes room for its copy.
        return 2 * needed_bytes <= shutil.disk_usage(self.folder).free

    def keep(self, shards: list[Shard], choices: Mapping[str, object]) -> None:
        """`choices` say how each file was cut, of those that were read to their end."""
        self._shards, self._choices = shards, choices

    def close(self) -> None:
        """Deletes whatever has not been moved out of the folder."""
        self._shards, self._choices = [], {}
        self._held.close()

    def covers(self, choices: Mapping[str, object]) -> bool:
        """Whether it has all of each of these files, cut in this way."""
        return all(self._choices.get(source) == own for source, own in choices.items())

    def corrected(self, entries: Sequence[Entry], writer: Writer) -> list[Shard]:
        """The shards of these entries. One with a faulty file, or a wrong group, is copied."""
        final = {entry.recording.source: entry for entry in entries}

        def correct(shard: Shard) -> Shard:
            drafted = [entry.recording.source for entry in shard.entries]
            own = [final[source] for source in drafted if source in final]
            if [entry.group for entry in own] == [entry.group for entry in shard.entries]:
                return shard
            return writer.copy(shard, own)

        shards = progress("Grouping", map_ahead(correct, self._shards), total=len(self._shards))
        return [shard for shard in shards if shard.entries]
