"""Types that several sections of a config share."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    BeforeValidator,
    Field,
)

Fraction = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
# Paths are welcome in its place.
Text = Annotated[str, BeforeValidator(lambda text: str(text) if isinstance(text, Path) else text)]


def several(items: object) -> object:
    if isinstance(items, str):
        return tuple(item.strip() for item in items.split(","))
    return (items,) if isinstance(items, int | float) else items


def square(size: object) -> object:
    return (size, size) if isinstance(size, int) else size


Side = Annotated[int, Field(ge=16, le=4096)]
Size = Annotated[tuple[Side, Side], BeforeValidator(square)]


def _tile(given: object) -> object:
    """One message, where a union would complain of only its first member."""
    if given not in ("auto", "whole") and not (str(given).isdecimal() and int(str(given)) >= 32):
        raise ValueError(f"must be 32 pixels or more, auto or whole (got {given!r}).")
    return given


Tile = Annotated[int | Literal["auto", "whole"], BeforeValidator(_tile)]
"""The side of a scene, in an image's own pixels; or as in training; or the image itself."""
# What the PSO detector can weigh.
Cue = Literal[
    "intensity",
    "highlight",
    "shadow",
    "deviation",
    "roughness",
    "gradient",
    "oblique",
    "ridge",
    "canny",
    "position",
]
