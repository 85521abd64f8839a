"""A CSV file that grows a file's rows at a time, and survives a kill.

Beside it lies a journal: a line of settings, then a line for each finished file with the bytes
that its rows take up. That line is written before the rows, so what a kill leaves is always a
prefix of what the journal lists, and anything beyond is somebody's edit.
"""

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from uatr_jax import files, tables
from uatr_jax.errors import UatrError


class Done(NamedTuple):
    name: str
    stamp: list[int]
    size: int
    checksum: str
    verdict: list[Any]
    flags: list[str]


def _checksum(data: bytes) -> str:
    return files.fingerprint(data.decode("latin-1"))


class Journal:
    def __init__(self, output: Path, columns: Sequence[str]) -> None:
        self.output, self.done = output, dict[str, Done]()
        self._path = output.with_name(f".{output.name}.journal")
        self._header = tables.as_text([columns]).encode()

    def _refuse(self, reason: str) -> UatrError:
        return UatrError(
            f"{self.output} {reason}, and was left as it is. "
            "Choose another --output, or add --overwrite."
        )

    def _read(self, settings: Mapping[str, Any], asked: Sequence[str]) -> list[Done]:
        # A line that a kill cut short has no newline.
        text = self._path.read_text(encoding="utf-8") if self._path.exists() else ""
        if not (lines := [json.loads(line) for line in text.split("\n")[:-1]]):
            raise self._refuse("exists")
        if differing := [key for key in settings if lines[0].get(key) != settings[key]]:
            raise self._refuse(f"was made with another {differing[0]}")
        if dropped := set(lines[0]["asked"]) - set(asked):
            raise self._refuse(f"holds the results for {min(dropped)}")
        return [Done(*fields) for fields in lines[1:]]

    def _start(
        self, first_line: str, earlier: list[Done] | None, stamps: Mapping[str, list[int]]
    ) -> None:
        """Keeps the rows of the files that have not changed since."""
        if earlier is None:
            files.write_text(self._path, first_line)
            files.write_text(self.output, self._header.decode())
            return
        with (
            self.output.open("rb") as old,
            files.replacing(self.output) as partial,
            partial.open("wb") as new,
        ):
            if old.read(len(self._header)) != self._header:
                raise self._refuse("has been edited")
            new.write(self._header)
            for done in earlier:
                if len(rows := old.read(done.size)) < done.size:
                    break  # The scan was killed here.
                if _checksum(rows) != done.checksum:
                    raise self._refuse("has been edited")
                if stamps.get(done.name, done.stamp) == done.stamp:
                    new.write(rows)
                    self.done[done.name] = done
            if old.read(1):
                raise self._refuse("has rows that this scan did not write")
        files.write_text(
            self._path, first_line + "".join(json.dumps(d) + "\n" for d in self.done.values())
        )

    @contextlib.contextmanager
    def open(
        self,
        settings: Mapping[str, Any],
        asked: Sequence[str],
        stamps: Mapping[str, list[int]],
        overwrite: bool,
    ) -> Iterator[None]:
        """Resumes if the `settings` are the same and the paths `asked` for are the same or more."""
        self.output.parent.mkdir(parents=True, exist_ok=True)
        busy = f"Another scan is still writing {self.output}."
        with files.locked(self._path.with_suffix(".lock"), busy):
            fresh = overwrite or not self.output.exists() or not self.output.stat().st_size
            first_line = json.dumps({**settings, "asked": list(asked)}) + "\n"
            self._start(first_line, None if fresh else self._read(settings, asked), stamps)
            with (
                self.output.open("ab") as self._rows,
                self._path.open("a", encoding="utf-8") as self._lines,
            ):
                yield

    def add(
        self, name: str, stamp: list[int], rows: str, verdict: list[Any], flags: list[str]
    ) -> None:
        data = rows.encode()
        self.done[name] = Done(name, stamp, len(data), _checksum(data), verdict, flags)
        print(json.dumps(self.done[name]), file=self._lines, flush=True)
        self._rows.write(data)
        self._rows.flush()
