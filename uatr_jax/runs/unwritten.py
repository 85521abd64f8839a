"""The run folder as it is to every process but the first, which alone writes it."""

import contextlib
from typing import Any

from uatr_jax.runs.folder import RunDir


def _nothing(*_: Any) -> None:
    pass


class _Unsaved(contextlib.nullcontext[None]):
    offer = staticmethod(_nothing)


class Unwritten(RunDir):
    write_rows = write_arrays = staticmethod(_nothing)  # type: ignore[assignment]

    def checkpoints(self) -> Any:
        return _Unsaved()

    def metrics_log(self, *_: Any) -> Any:
        return contextlib.nullcontext(_nothing)
