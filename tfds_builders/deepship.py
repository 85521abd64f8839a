"""DeepShip: four classes of ship, recorded in the Strait of Georgia."""

import collections
import contextlib
import functools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from tfds_builders.catalog import TABLES, Catalog, Recording, require_files
from tfds_builders.clips import AudioClips
from tfds_builders.prepared import NO_LICENCE
from uatr_jax.config import DataSettings
from uatr_jax.errors import FileError, UatrError
from uatr_jax.io import audio, tables
from uatr_jax.io.discovery import is_audio, walk

CLASSES = {
    "cargo": "Cargo",
    "passenger": "Passengership",
    "passengership": "Passengership",
    "tanker": "Tanker",
    "tug": "Tug",
}


class Passage(NamedTuple):
    """A row of a metafile. Its id is of no use: the ids restart, and drift from the files'."""

    ship: str
    date: str
    time: str
    seconds: float


Passages = dict[tuple[str, str], list[Passage]]
"""By class and date."""


def _class_among(names: Iterable[str]) -> str | None:
    keys = (re.sub("[^a-z]", "", name.lower()) for name in names)
    return next((CLASSES[key] for key in keys if key in CLASSES), None)


def read_metafile(path: Path) -> list[Passage]:
    rows = max((tables.read_rows(path, delimiter) for delimiter in ",;\t"), key=_dated_rows)
    passages = []
    for line, cells in rows:
        if match := re.fullmatch(r"(.+)\n(\d{8})\n(\d{1,6})\n(\d+\.?\d*)", "\n".join(cells[2:6])):
            ship, date, time, seconds = match.groups()
            passages.append(Passage(tables.tidy(ship).upper(), date, time.zfill(6), float(seconds)))
        elif passages or _dated_rows([(line, cells)]):  # Not a heading.
            raise UatrError(
                f"{path}, line {line}: expected id, type, ship, YYYYMMDD, HHMMSS, seconds; "
                f"got {','.join(cells)[:80]!r}."
            )
    if not passages:
        raise UatrError(f"{path} lists no ships. Copy it again from DeepShip.")
    return passages


def _dated_rows(rows: list[tuple[int, list[str]]]) -> int:
    return sum(bool(re.fullmatch(r"\d{8}", "".join(cells[3:4]))) for _, cells in rows)


@functools.cache
def _published_starts() -> dict[tuple[str, int], tuple[str, str]]:
    rows = tables.read_table(TABLES / "deepship.csv", [["class"], ["number"], ["date"], ["time"]])
    return {(row["class"], int(row["number"])): (row["date"], row["time"]) for _, row in rows}


def _start(file: Path, label: str) -> tuple[str, str] | None:
    """The date and time of a recording in either layout, each blank if unknown."""
    if dated := re.fullmatch(r"(\d{8})[a-z]?-\d+", file.parent.name):
        return dated[1], file.stem
    if re.fullmatch(r"\d{1,4}", file.stem):
        return _published_starts().get((label, int(file.stem)), ("", ""))
    return None


def possible_ships(path: Path, time: str, that_day: list[Passage]) -> tuple[str, ...]:
    """The ships that passed at that time, else for that long, else at any time that day."""
    matches = [passage for passage in that_day if passage.time == time]
    if not matches:
        # An unreadable file is reported with all the others, when they are read.
        with contextlib.suppress(FileError), audio.open_audio(path) as opened:
            seconds = opened.frames / opened.samplerate
            matches = [passage for passage in that_day if abs(passage.seconds - seconds) <= 1]
    return tuple(sorted({passage.ship for passage in matches or that_day}))


def _passages(root: Path, found: Sequence[Path]) -> Passages:
    passages: Passages = {}
    for file in found:
        prefix, metafile, _ = file.name.lower().partition("metafile")
        if metafile and (label := _class_among([prefix, *file.parts[:-1]])):
            for passage in read_metafile(root / file):
                passages.setdefault((label, passage.date), []).append(passage)
    return passages


def _describe(root: Path, file: Path, passages: Passages) -> Recording | None:
    label = _class_among(file.parts[:-1])
    if not label or not (start := _start(file, label)):
        return None
    date, time = start
    ships = possible_ships(root / file, time, passages.get((label, date), []))
    same_day = (f"unknown {label} on {date}",) if date else ()
    return Recording(file.as_posix(), label, ships or same_day, bool(ships), date=date)


def _keep_shared_dates(catalog: Catalog) -> None:
    """Keeps the months in which every class was recorded."""
    months = collections.defaultdict(set)
    for one in catalog.recordings:
        months[one.label].add(one.date[:6])
    shared = set.intersection(*months.values()) - {""}
    catalog.left_out["from a month that lacks a class (data.selection)"] = [
        one.source for one in catalog.recordings if one.date[:6] not in shared
    ]
    catalog.recordings = [one for one in catalog.recordings if one.date[:6] in shared]


class Deepship(AudioClips):
    """DeepShip's recordings as clips, grouped by the ships in its metafiles.

    Args:
        path: its folder or archive, in either layout. A partial copy will do.
        **options: those of `AudioClips`, such as `download=True` for the public sample.

    Example:
        With noise in place of a recording:

        >>> import os, soundfile
        >>> from tfds_builders import Deepship
        >>> os.makedirs("DeepShip/Tanker")
        >>> noise = np.random.default_rng(0).uniform(-1, 1, 10 * 8000)
        >>> soundfile.write("DeepShip/Tanker/9.wav", noise, 8000)
        >>> builder = Deepship(path="DeepShip", clip_s=5)
        >>> builder.download_and_prepare()
        >>> builder.classes, len(builder.as_data_source("clips"))
        (['Tanker'], 2)
    """

    DESCRIPTION = "DeepShip: cargo ships, passenger ships, tankers and tugs, grouped by ship."
    CITATION = (
        "Irfan, M., Zheng, J., Ali, S., Iqbal, M., Masood, Z. and Hamid, U. DeepShip: An "
        "underwater acoustic benchmark dataset and a separable convolution based autoencoder "
        "for classification. Expert Systems with Applications 183, 115270 (2021)."
    )
    HOMEPAGE, TERMS = "https://github.com/irfankamboh/DeepShip", NO_LICENCE
    URL = f"{HOMEPAGE}/archive/77725726a33d6aef4ce1d0fe70f67c0bbee4b5b6.zip"
    EXPECTED = (
        "<Class>/<N>.wav or <Class>/<YYYYMMDD>-<N>/<name>.wav, with the metafiles. Only a sample "
        f"of 63 files is public; for the rest, write to the address in the README at {HOMEPAGE}."
    )

    @classmethod
    def from_names(cls, root: Path, names: Sequence[Path] | None = None) -> list[Recording]:
        published = [
            Path(label, f"{date}-{number}", f"{time or number}.wav")
            for (label, number), (date, time) in _published_starts().items()
        ]
        passages = _passages(root, list(walk(root)))
        described = (
            _describe(root, name, passages) for name in (published if names is None else names)
        )
        return list(filter(None, described))

    @classmethod
    def list_recordings(cls, root: Path, data: DataSettings) -> Catalog:
        passages = _passages(root, found := list(walk(root)))
        catalog = Catalog(root, unit="vessel" if passages else "recording day")
        for file in filter(is_audio, found):
            if recording := _describe(root, file, passages):
                catalog.recordings.append(recording)
            else:
                catalog.left_out["not named as DeepShip's recordings are"].append(file.as_posix())
        if data.selection == "shared_dates" and catalog.recordings:
            _keep_shared_dates(catalog)
        present = {recording.label for recording in catalog.recordings}
        if absent := sorted(set(CLASSES.values()) - present):
            catalog.left_out["classes without recordings"] = absent
        return require_files(catalog, cls.EXPECTED)
