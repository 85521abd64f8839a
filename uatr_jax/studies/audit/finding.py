"""What one check of an audit found."""

import dataclasses
from collections.abc import Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class Finding:
    check: str
    verdict: str
    """`fine`, `caution`, `unverified` or `problem`."""
    text: str
    figures: Mapping[str, float] = dataclasses.field(default_factory=dict)
    details: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """More keys for its row of `audit.json`."""
