"""What a classifier takes and gives, as plain values."""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True)
class Card:
    classes: list[str]
    medium: str
    input_shape: list[int]
    reading: dict[str, Any]
    """`sample_rate`, or `image_size` and `keep_aspect`; nothing for ready-made features."""
    channel: int | None
    simulated: bool
    calibrated: bool
    band: list[Any] | None
    """The fields of a `Band`."""
    multi_label: bool = False
