"""Your own recordings or images: class subfolders, box files, or a CSV file of path and label."""

import functools
import os
from pathlib import Path

from tfds_builders.annotations import annotated_images
from tfds_builders.catalog import Catalog, Recording, Spellings, require_files
from tfds_builders.clips import AudioClips
from tfds_builders.pictures import ImageSet
from uatr_jax import tables
from uatr_jax.config import DataSettings
from uatr_jax.discovery import is_audio, is_image, walk
from uatr_jax.errors import UatrError

PATH = ("path", "source", "file", "filename", "file_name", "filepath", "file_path")
LABEL = ("label", "class")
GROUP = ("group", "vessel", "vessel_id", "ship", "ship_id", "mmsi")
NO_GROUP = {"", "-", "?", "#n/a", "n.a.", "n/a", "na", "nan", "none", "null", "unknown"}
PART_NAMES = {"train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing"}


def _from_subfolders(root: Path, found: list[Path], catalog: Catalog) -> Catalog:
    labels, sound = Spellings(), catalog.noun == "recording"
    wanted, suffix = (is_audio, "wav") if sound else (is_image, "png")
    for file in found:
        *folders, _ = file.parts
        if not wanted(file):
            catalog.left_out["not audio" if sound else "not an image"].append(file.as_posix())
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
    expected = (
        f"<class>/<file>.{suffix} or <class>/<group>/<file>.{suffix}. "
        "For a CSV file of path and label, give that file as data.path."
    )
    if any(map(is_image if sound else is_audio, found)):
        other = ("images", "sonar_mobilevit") if sound else ("recordings", "bahtnet")
        expected += " It holds {}; for those, use a config such as configs/{}.py.".format(*other)
    return require_files(catalog, expected)


def _from_table(table: Path, catalog: Catalog) -> Catalog:
    group_names = (*GROUP, "scene") if catalog.noun == "image" else GROUP
    rows = tables.read_table(table, [PATH, LABEL], [group_names])
    labels, names = Spellings(), Spellings()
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
    return require_files(catalog, f"rows under the header of {table.name}.")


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
        if not root.is_dir():
            return _from_table(root, Catalog(root.parent, "recording"))
        return _from_subfolders(root, list(walk(root)), Catalog(root, "recording"))


class ImageFolder(ImageSet):
    DESCRIPTION = "Images with box files, in class subfolders, or listed in a CSV file."

    @classmethod
    def list_images(cls, root: Path, scenes: bool) -> Catalog:
        if not root.is_dir():
            return _from_table(root, Catalog(root.parent, "scene", "image"))
        found = list(walk(root))
        boxed = annotated_images(root, found)
        return boxed or _from_subfolders(root, found, Catalog(root, "scene", "image"))
