"""What one run of a sweep leaves for the next."""

from collections.abc import Callable
from typing import Any, TypeVar

Made = TypeVar("Made")


class Reuse:
    """Keeps the latest of each kind of thing, so memory does not grow with the sweep."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[Any, Any]] = {}

    def __call__(self, kind: str, key: Any, make: Callable[[], Made]) -> Made:
        if kind not in self._kept or self._kept[kind][0] != key:
            self._kept.pop(kind, None)  # Before its successor needs the room.
            self._kept[kind] = key, make()
        return self._kept[kind][1]
