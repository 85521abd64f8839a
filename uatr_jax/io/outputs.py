"""Writes files that people may go on to edit, and never over an edit."""

import collections
import contextlib
import hashlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path

from uatr_jax.errors import FileError
from uatr_jax.io import files

RECORD = ".uatr-jax-outputs"


class Kept(FileError):
    """An output is in the way, and may hold somebody's work."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, f"it {reason}, and was left as it is. Move it, or add --overwrite.")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


class OutputFolder:
    """A folder with a hidden record of what was written in it, which moves with the folder.

    A file is recorded before it is put in place, so that a kill cannot make it look edited.
    """

    def __init__(self, folder: Path, overwrite: bool = False) -> None:
        self.folder, self._overwrite = folder, overwrite
        self._written = collections.defaultdict[str, set[str]](set)
        with contextlib.suppress(FileNotFoundError):
            for line in (folder / RECORD).read_bytes().splitlines():
                with contextlib.suppress(ValueError, TypeError):  # A kill cut it short.
                    name, digest = json.loads(line)
                    self._written[name].add(digest)

    def _name(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def is_in_the_way(self, path: Path) -> bool:
        """Whether `path` holds anything but what was written there."""
        if self._overwrite or not path.is_file() or not path.stat().st_size:
            return False
        return not self.is_as_written(path)

    def is_as_written(self, path: Path) -> bool:
        return _digest(path) in self._written[self._name(path)]

    def knows(self, path: Path) -> bool:
        return bool(self._written[self._name(path)])

    def check(self, path: Path) -> None:
        """Raises `Kept` if `path` is in the way."""
        if self.is_in_the_way(path):
            unknown = "exists, with no record of what was written there"
            raise Kept(path, "has been edited" if self.knows(path) else unknown)

    def record(self, path: Path, contents: Path | None = None) -> None:
        """Notes that `path` holds nobody's work for as long as it equals `contents`, or itself."""
        name, digest = self._name(path), _digest(contents or path)
        if digest not in self._written[name]:
            self._written[name].add(digest)
            with (self.folder / RECORD).open("a", encoding="utf-8") as lines:
                lines.write("\n" + json.dumps([name, digest]))

    @contextlib.contextmanager
    def writing(
        self, path: Path, same: Callable[[bytes, bytes], bool] = bytes.__eq__
    ) -> Iterator[Path]:
        """Yields a path to write. It replaces any file that is unedited, or says the `same`."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(path) as partial:
            yield partial
            if self.is_in_the_way(path) and not same(path.read_bytes(), partial.read_bytes()):
                self.check(path)
            self.record(path, partial)

    def write_text(self, path: Path, text: str) -> None:
        with self.writing(path) as partial:
            partial.write_text(text, encoding="utf-8")
