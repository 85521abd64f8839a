"""Errors that the user can mend. Commands print them without a traceback."""

import difflib
from collections.abc import Iterable, Sequence
from pathlib import Path


class UatrError(Exception):
    """A fault in the config, the data or the run folder. Its message says what to do.

    The commands print it without a traceback.

    Example:
        >>> try:
        ...     uatr_jax.load_config("configs/batnet.py")
        ... except uatr_jax.UatrError as error:
        ...     print(error)
        There is no config file configs/batnet.py. Shipped configs: configs/bahtnet.py, ...
    """


class Busy(UatrError):
    """Another process is at work on the same output."""


class FileError(UatrError):
    """One file cannot be used. Commands that read many can go on without it."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path}: {cause}")
        self.path, self.cause = path, cause


def unknown_choice(what: str, value: object, choices: Iterable[str]) -> str:
    """Words the refusal of `value`, with the nearest choice and all the others."""
    choices = sorted(choices)
    nearest = difflib.get_close_matches(str(value).lower(), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"Unknown {what} {value!r}.{hint} Choices: {', '.join(choices) or 'none'}."


def bullets(lines: Sequence[str], most: int = 20) -> str:
    """Indents one line an item, cut short so that a thousand faults stay readable."""
    rest = [f"... and {len(lines) - most} more"] if len(lines) > most else []
    return "".join(f"\n  {line}" for line in [*lines[:most], *rest])
