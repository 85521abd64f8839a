"""Messages and progress bars, on standard error or in a notebook."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def progress(title: str, items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    # A log file keeps every redraw, so it gets fewer.
    interval = 0.2 if sys.stderr.isatty() or "ipykernel" in sys.modules else 10
    defaults = {"mininterval": interval, "leave": False, "dynamic_ncols": True, "delay": 0.5}
    return tqdm(items, desc=title, **defaults | options)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
