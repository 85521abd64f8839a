"""Gathers what is amiss with the inputs of one call of `predict` or `embed`, and tells it."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uatr_jax.errors import UatrError, bullets
from uatr_jax.inference.findings import Finding
from uatr_jax.inference.inputs import describe_passed_over
from uatr_jax.process.console import count, say

if TYPE_CHECKING:
    import pandas as pd


def listing(title: str, causes: dict[str, str], noun: str = "file") -> str:
    lines = [f"{name}: {cause}" for name, cause in causes.items()]
    return f"{title} {count(len(causes), noun)}:{bullets(lines)}"


class Notes:
    def __init__(self, medium: str, passed_over: list[Path]) -> None:
        self._medium, self._passed_over = medium, passed_over
        self._flags, self._unreadable = dict[str, str](), dict[str, str]()
        self._noun = "file"

    def readable(self, findings: Iterable[Finding]) -> Iterator[Finding]:
        for finding in findings:
            if finding.input.data is not None:
                self._noun = "array"
            if finding.error:
                self._unreadable[finding.name] = finding.error
                continue
            if finding.flags:
                self._flags[finding.name] = "; ".join(finding.flags)
            yield finding

    def table(self, rows: list[Any], columns: list[str], skip_unreadable: bool) -> "pd.DataFrame":
        import pandas as pd

        if self._unreadable and not skip_unreadable:
            raise UatrError(
                listing("Cannot read", self._unreadable, self._noun)
                + "\nTo go on without them: skip_unreadable=True"
            )
        for title, listed in (("Flagged", self._flags), ("Skipped", self._unreadable)):
            if listed:
                say(listing(title, listed, self._noun))
        if self._passed_over:
            say(describe_passed_over(self._passed_over, self._medium))
        table = pd.DataFrame(rows, columns=columns)
        table.attrs = {
            "flags": self._flags,
            "unreadable": self._unreadable,
            "passed_over": list(map(str, self._passed_over)),
        }
        return table
