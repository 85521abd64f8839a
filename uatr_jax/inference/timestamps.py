"""The date and time in a recording's file name."""

import contextlib
import functools
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from uatr_jax.errors import UatrError

_FIELDS = {
    **dict.fromkeys("ymdHMS", r"\d{2}"),
    **{"Y": r"\d{4}", "j": r"\d{3}", "f": r"\d{1,6}", "b": "[A-Za-z]{3}", "%": "%"},
    "z": r"(?:Z|[+-]\d{2}:?\d{2})",
}


@functools.cache
def pattern(form: str) -> re.Pattern[str]:
    """Matches `form` at any place that is not inside a longer number, such as a serial number."""
    pieces = re.split("%(.?)", form)
    codes = [code for code in pieces[1::2] if code != "%"]
    has_date = {"y", "Y"} & set(codes) and (
        "j" in codes or ("d" in codes and {"m", "b"} & set(codes))
    )
    if not has_date or set(codes) - _FIELDS.keys() or len(set(codes)) < len(codes):
        raise UatrError(
            f"The timestamp format {form!r} needs a whole date, in the codes "
            f"{' '.join(f'%{code}' for code in _FIELDS)}, each once; such as %Y%m%d_%H%M%S."
        )
    text = "".join(_FIELDS[piece] if n % 2 else re.escape(piece) for n, piece in enumerate(pieces))
    edge = r"(?:(?<!\d)|(?!\d))"
    return re.compile(f"{edge}(?=({text}){edge})", re.IGNORECASE)


def find(name: str, form: str) -> datetime | None:
    """The first that is a real time. A `Z` at the end of `form` means UTC."""
    for match in pattern(form).finditer(name):
        with contextlib.suppress(ValueError):
            found = datetime.strptime(match[1], form)
            return found.replace(tzinfo=UTC) if form.endswith("Z") else found
    return None


def after(start: datetime | None, seconds: Sequence[float]) -> list[str]:
    return [
        (start + timedelta(seconds=offset)).isoformat(timespec="milliseconds") if start else ""
        for offset in seconds
    ]
