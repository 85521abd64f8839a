"""Tells whether a scanned file is still the same, by its size, its times and a checksum."""

import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from uatr_jax.errors import FileError
from uatr_jax.inference import timestamps
from uatr_jax.inference.findings import Finding, Input, Options, Predictor
from uatr_jax.inference.journal import Done
from uatr_jax.io import audio, files


def _stamp(path: Path) -> list[int]:
    try:
        return files.stamp(path)
    except FileError:  # It is reported when it is read.
        return []


def _with_checksum(path: Path, stamp: list[int]) -> list[int]:
    """Empty, and so unlike any file's, if the file has changed since `stamp` was taken."""
    with contextlib.suppress(OSError):
        checksum = files.checksum(path)
        if _stamp(path) == stamp:
            return [*stamp, checksum]
    return []


def stamp_if_unchanged(done: Done, medium: str) -> list[int] | None:
    """A file is read again only if its times differ, and a copy of it is the same file."""
    now = _stamp(path := Path(done.name))
    if not now or now[:1] != done.stamp[:1]:
        return None
    if now == done.stamp[:3]:
        return done.stamp
    if len(done.stamp) > 2:
        new = _with_checksum(path, now)
        return new if new[3:] == done.stamp[3:] else None
    # A scan that kept no checksum also believed a recording's header, and missed its pauses.
    if now[:2] == done.stamp and not (medium == "audio" and _is_flagged(path)):
        return _with_checksum(path, now)
    return None


def _is_flagged(recording: Path) -> bool:
    try:
        with audio.open_audio(recording) as opened:
            return bool(opened.flags or timestamps.clock_times(recording, [], None)[1])
    except FileError:
        return True


def examine_and_stamp(
    predictor: Predictor, inputs: Sequence[Input], options: Options
) -> Iterator[tuple[Finding, list[int]]]:
    """Each finding with its file's stamp. The checksum is taken while the file is scored."""
    stamps, findings = [_stamp(one.path) for one in inputs], predictor.examine(inputs, options)
    with ThreadPoolExecutor(1) as pool:
        for one, stamp in zip(inputs, stamps, strict=True):
            checked = pool.submit(_with_checksum, one.path, stamp)
            yield next(findings), checked.result()
