"""The date and time of each window, from a recording's name and any pauses in its header."""

import bisect
import contextlib
import functools
import itertools
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from uatr_jax.errors import UatrError
from uatr_jax.io.headers.harp import Stretch, read_stretches

# HARP's clock counts milliseconds.
_LEAST_PAUSE_S = 0.002

_FIELDS = dict.fromkeys("ymdHMS", r"\d{2}") | {
    "Y": r"\d{4}",
    "j": r"\d{3}",
    "f": r"\d{1,6}",
    "b": "[A-Za-z]{3}",
    "%": "%",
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


def _count_pauses(stretches: Sequence[Stretch]) -> int:
    lags = (stretch.elapsed_s - stretch.start_s for stretch in stretches)
    return sum(abs(later - lag) > _LEAST_PAUSE_S for lag, later in itertools.pairwise(lags))


def clock_times(
    recording: Path, windows: Sequence[Sequence[float]], form: str | None
) -> tuple[list[list[str]], list[str]]:
    """Each window's start and end as times of day, if there is a `form`, and flags about them."""
    stretches, flags = read_stretches(recording), []
    if stretches is None:
        flags.append("its HARP header cannot be trusted, so its times of day are not known")
    elif pauses := _count_pauses(stretches):
        flags.append(f"recorded in {pauses + 1:,} stretches, with pauses that start_s leaves out")
    if not form:
        return [], flags
    if not (began := find(recording.name, form)):
        flags.append(f"its name holds no time like {form}")
    if not began or not stretches:
        return [["", ""] for _ in windows], flags
    starts = [stretch.start_s for stretch in stretches]

    def on_clock(seconds: float, stretches_begun: int) -> str:
        stretch = stretches[stretches_begun - 1]
        moment = began + timedelta(seconds=stretch.elapsed_s + (seconds - stretch.start_s))
        return moment.isoformat(timespec="milliseconds")

    # A window that ends as a stretch does has ended before the pause.
    return [
        [
            on_clock(start, bisect.bisect_right(starts, start)),
            on_clock(end, bisect.bisect_left(starts, end, 1)),
        ]
        for start, end in windows
    ], flags
