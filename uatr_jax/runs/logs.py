"""Each epoch's figures, as lines of JSON and as TensorBoard's events."""

import contextlib
import functools
import json
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from uatr_jax.process import side_effects

Row = Mapping[str, Any]


@contextlib.contextmanager
def _board(folder: Path) -> Iterator[Callable[[Row], None]]:
    # Not its `SummaryWriter`, which feeds a thread and never closes if Ctrl-C lands in between.
    with side_effects.undone():
        from tensorboardX import RecordWriter
        from tensorboardX.proto.event_pb2 import Event

    file = folder / f"events.out.tfevents.{int(time.time())}.uatr-jax"
    with contextlib.closing(RecordWriter(str(file))) as records:

        def write(**fields: Any) -> None:
            records.write(Event(wall_time=time.time(), **fields).SerializeToString())

        def write_row(row: Row) -> None:
            names = [name for name in row if name != "epoch"]
            values = [{"tag": name, "simple_value": row[name]} for name in names]
            write(step=row["epoch"], summary={"value": values})
            records._writer.flush()  # Its own `flush` waits for the disk.

        write(file_version="brain.Event:2")
        yield write_row


@contextlib.contextmanager
def rewritten(file: Path, board: Path, history: Sequence[Row]) -> Iterator[Callable[[Any], None]]:
    """Starts both logs afresh with `history`, and gives the function that adds a row."""
    shutil.rmtree(board, ignore_errors=True)
    board.mkdir()
    with file.open("w", encoding="utf-8", buffering=1) as lines, contextlib.ExitStack() as opened:
        # tensorboardX imports PyTorch where there is one, which the first step need not wait for.
        open_board = functools.cache(lambda: opened.enter_context(_board(board)))

        def log(row: Row) -> None:
            lines.write(json.dumps(row) + "\n")
            open_board()(row)

        for row in history:
            log(row)
        yield log
