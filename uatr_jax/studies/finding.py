"""What one check of an audit found."""

import dataclasses
from collections.abc import Mapping


@dataclasses.dataclass(frozen=True)
class Finding:
    check: str
    verdict: str
    """`fine`, `caution` or `problem`."""
    text: str
    figures: Mapping[str, float] = dataclasses.field(default_factory=dict)
