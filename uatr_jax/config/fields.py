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
Tile = Annotated[int, Field(ge=32)] | Literal["auto", "whole"]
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
