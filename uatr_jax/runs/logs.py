"""Each epoch's figures, as lines of JSON and as TensorBoard's events."""

import contextlib
import json
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from uatr_jax.runs import events

Row = Mapping[str, Any]


@contextlib.contextmanager
def rewritten(file: Path, board: Path, history: Sequence[Row]) -> Iterator[Callable[[Any], None]]:
    """Starts both logs afresh with `history`, and gives the function that adds a row."""
    shutil.rmtree(board, ignore_errors=True)
    board.mkdir()
    with (
        file.open("w", encoding="utf-8", buffering=1) as lines,
        (board / events.file_name()).open("wb") as records,
    ):
        records.write(events.opening())

        def log(row: Row) -> None:
            lines.write(json.dumps(row) + "\n")
            figures = {name: value for name, value in row.items() if name != "epoch"}
            records.write(events.scalars(row["epoch"], figures))
            records.flush()

        for row in history:
            log(row)
        yield log
