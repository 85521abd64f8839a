"""A CSV file that grows a file's rows at a time, and survives a kill.

Beside it lies a journal: a line of settings, then a line for each finished file with the bytes
that its rows take up, and a last line once the scan has ended. A file's line is written before its
rows, so what a kill leaves is always a prefix of what the journal lists. Anything else is an edit.
"""

import contextlib
import json
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from uatr_jax.errors import UatrError
from uatr_jax.io import discovery, files, tables

_ENDED = "ended"


class Done(NamedTuple):
    name: str
    stamp: list[int]
    """The input's `files.stamp` and `files.checksum`. A stored scan may have two numbers only."""
    size: int
    checksum: str
    verdict: list[Any]
    flags: list[str]


def _checksum(data: bytes) -> str:
    return files.fingerprint(data.decode("latin-1"))


def _is_lost_file(path: Path) -> bool:
    """A shell's wildcard no longer names a file that was renamed or deleted."""
    named_like_one = discovery.is_audio(path) or discovery.is_image(path)
    return named_like_one and path.parent.is_dir() and not path.exists()


class Journal:
    def __init__(self, output: Path, columns: Sequence[str]) -> None:
        self.output, self.done = output, dict[str, Done]()
        self.gone_output, self.gone = output.with_suffix(".gone.csv"), list[str]()
        self._path = output.with_name(f".{output.name}.journal")
        self._header = tables.as_text([columns]).encode()
        self._listed: list[Done] | None = None
        self._ended = False

    def _refuse(self, reason: str) -> UatrError:
        return UatrError(
            f"{self.output} {reason}, and was left as it is. "
            "Choose another --output, or add --overwrite."
        )

    def lock(self) -> contextlib.AbstractContextManager[None]:
        self.output.parent.mkdir(parents=True, exist_ok=True)
        busy = f"Another scan is still writing {self.output}."
        return files.locked(self._path.with_suffix(".lock"), busy)

    def read(self, settings: Mapping[str, Any], asked: Sequence[str]) -> list[Done]:
        """What an earlier scan finished, if it had these `settings` and no paths but those `asked`.

        It writes nothing. Unless it has been called, `open` starts afresh.
        """
        if not self.output.exists() or not self.output.stat().st_size:
            return []
        # A line that a kill cut short has no newline.
        lines = self._path.read_bytes().split(b"\n")[:-1] if self._path.exists() else []
        if not lines:
            raise self._refuse("exists")
        try:
            first, *rest = map(json.loads, lines)
            dropped = set(first["asked"]) - set(asked)
            self._listed = [Done(*fields) for fields in rest if fields != _ENDED]
        except (ValueError, TypeError, KeyError):
            raise self._refuse(f"has a damaged journal, {self._path.name}") from None
        if differing := [key for key in settings if first.get(key) != settings[key]]:
            raise self._refuse(f"was made with another {differing[0]}")
        if dropped := {path for path in dropped if not _is_lost_file(Path(path))}:
            raise self._refuse(f"holds the results for {min(dropped)}")
        self._ended = _ENDED in rest
        return [done for done, _ in self._intact_rows()]

    def _intact_rows(self) -> Iterator[tuple[Done, bytes]]:
        with self.output.open("rb") as old:
            if old.read(len(self._header)) != self._header:
                raise self._refuse("has been edited")
            for done in self._listed or ():
                rows = old.read(done.size)
                # A kill tears a line, or leaves none; an edit leaves whole ones.
                if len(rows) < done.size and not self._ended and not rows.endswith(b"\n"):
                    return
                if _checksum(rows) != done.checksum:
                    raise self._refuse("has been edited")
                yield done, rows
            if old.read(1):
                raise self._refuse("has rows that this scan did not write")

    def _keep(self, unchanged: Mapping[str, list[int]], present: Container[str]) -> None:
        """Drops the rows of changed files. Those of absent ones cannot be made again, so move."""
        with files.replacing(self.output) as partial, partial.open("wb") as new:
            new.write(self._header)
            for done, rows in self._intact_rows():
                if done.name in unchanged:
                    new.write(rows)
                    self.done[done.name] = done._replace(stamp=unchanged[done.name])
                elif done.name not in present:
                    self.gone.append(done.name)
                    with self.gone_output.open("ab") as aside:
                        aside.write(rows if aside.tell() else self._header + rows)

    @contextlib.contextmanager
    def open(
        self,
        settings: Mapping[str, Any],
        asked: Sequence[str],
        unchanged: Mapping[str, list[int]],
        present: Container[str],
    ) -> Iterator[None]:
        """Goes on after the finished files that are `unchanged`, given with their stamps now."""
        first_line = json.dumps({**settings, "asked": list(asked)}) + "\n"
        if self._listed is None:
            files.write_text(self._path, first_line)
            files.write_text(self.output, self._header.decode())
        else:
            self._keep(unchanged, present)
            lines = "".join(json.dumps(done) + "\n" for done in self.done.values())
            files.write_text(self._path, first_line + lines)
        with (
            self.output.open("ab") as self._rows,
            self._path.open("a", encoding="utf-8") as self._lines,
        ):
            yield
            print(json.dumps(_ENDED), file=self._lines)

    def add(
        self, name: str, stamp: list[int], rows: str, verdict: list[Any], flags: list[str]
    ) -> None:
        data = rows.encode()
        self.done[name] = Done(name, stamp, len(data), _checksum(data), verdict, flags)
        print(json.dumps(self.done[name]), file=self._lines, flush=True)
        self._rows.write(data)
        self._rows.flush()
