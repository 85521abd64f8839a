"""Your own recordings: class subfolders, or a CSV file of path, label and optional group."""

import functools
import os
from pathlib import Path

from tfds_builders.catalog import Catalog, Recording, is_audio, require_recordings, walk
from tfds_builders.clips import AudioClips
from uatr_jax import tables
from uatr_jax.config import DataSettings
from uatr_jax.errors import UatrError

PATH = ("path", "source", "file", "filename", "file_name", "filepath", "file_path")
LABEL = ("label", "class")
GROUP = ("group", "vessel", "vessel_id", "ship", "ship_id", "mmsi")
NO_GROUP = {"", "-", "?", "#n/a", "n.a.", "n/a", "na", "nan", "none", "null", "unknown"}
PART_NAMES = {"train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing"}


class _Spellings(dict[str, str]):
    """Gives names that differ only in case or spacing the first spelling seen."""

    def of(self, name: str) -> str:
        return self.setdefault(tables.tidy(name).casefold(), tables.tidy(name))


def _from_subfolders(root: Path) -> Catalog:
    catalog, labels = Catalog(root, unit="recording"), _Spellings()
    for file in walk(root):
        *folders, _ = file.parts
        if not is_audio(file):
            catalog.left_out["not audio"].append(file.as_posix())
        elif not folders:
            catalog.left_out["not in a class folder"].append(file.as_posix())
        else:
            groups = (f"{folders[0]}/{folders[1]}",) if len(folders) > 1 else ()
            catalog.unit = "subfolder" if groups else catalog.unit
            catalog.recordings.append(Recording(file.as_posix(), labels.of(folders[0]), groups))
    if labels and labels.keys() <= PART_NAMES:
        raise UatrError(
            f"The folders in {root} ({', '.join(labels.values())}) are parts, not classes. List "
            "the files in a CSV file of path, label and part; give it as data.path and data.split."
        )
    return require_recordings(
        catalog,
        "<class>/<file>.wav or <class>/<vessel>/<file>.wav. "
        "For a CSV file of path and label, give that file as data.path.",
    )


def _from_table(table: Path) -> Catalog:
    rows = tables.read_table(table, [PATH, LABEL], [GROUP])
    catalog = Catalog(table.parent, unit="recording")
    labels, names = _Spellings(), _Spellings()
    listed: dict[str, tuple[int, Recording]] = {}
    for line, row in rows:
        for column in ("path", "label"):
            if not row[column]:
                raise UatrError(f"{table}, line {line}: the {column} is blank.")
        source = _as_on_disk(table.parent, row["path"])
        group = row.get("group", "")
        groups = () if group.casefold() in NO_GROUP else (names.of(group),)
        catalog.unit = "group" if groups else catalog.unit
        recording = Recording(
            source, labels.of(row["label"]), groups, bool(groups) or "group" not in row
        )
        first_line, first = listed.setdefault(source, (line, recording))
        if first != recording:
            raise UatrError(
                f"{table}, lines {first_line} and {line}: {source} has two labels or groups."
            )
    # Sorted, so that reordering the rows changes neither the cache nor the split.
    catalog.recordings = [listed[source][1] for source in sorted(listed)]
    return require_recordings(catalog, f"rows under the header of {table.name}.")


def _as_on_disk(root: Path, typed: str) -> str:
    """The path that was meant, if it was typed on a system that ignores case or accents' form."""
    path = Path(tables.path_key(typed))
    if path.is_absolute():
        path = Path(os.path.relpath(path, root))
    if (root / path).exists():
        return path.as_posix()
    found = Path()
    for part in path.parts:
        folder = root / found
        alike = _names_by_key(folder, folder.stat().st_mtime_ns) if folder.is_dir() else {}
        matches = alike.get(part.casefold(), [])
        found /= matches[0] if len(matches) == 1 else part
    return found.as_posix()


@functools.lru_cache(maxsize=256)
def _names_by_key(folder: Path, _modified: int) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for child in folder.iterdir():
        names.setdefault(tables.path_key(child.name).casefold(), []).append(child.name)
    return names


class Folder(AudioClips):
    DESCRIPTION = "Recordings in class subfolders, or listed in a CSV file."

    @classmethod
    def list_recordings(cls, root: Path, data: DataSettings) -> Catalog:
        return _from_subfolders(root) if root.is_dir() else _from_table(root)
