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
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.summary import scalar

    with contextlib.closing(EventsWriter(str(folder / "events"))) as events:

        def write(row: Row) -> None:
            for name in row.keys() - {"epoch"}:
                summary = scalar(name, row[name])
                events.write_event(Event(wall_time=time.time(), step=row["epoch"], summary=summary))
            events.flush()

        yield write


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
