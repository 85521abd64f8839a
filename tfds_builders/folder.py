"""Your own recordings or images: class subfolders, box files, or a CSV file of path and label."""

from pathlib import Path

from tfds_builders import coco, layouts, ultralytics, yolo
from tfds_builders.box_files import annotated_images
from tfds_builders.catalog import Catalog, Recording, require_files
from tfds_builders.clips import AudioClips
from tfds_builders.listing import read_listing
from tfds_builders.pictures import ImageSet
from uatr_jax.config import DataSettings
from uatr_jax.errors import UatrError
from uatr_jax.io.discovery import is_audio, is_image, walk
from uatr_jax.io.tables import Spellings, group_key


def _from_subfolders(root: Path, found: list[Path], catalog: Catalog) -> Catalog:
    labels, sound = Spellings(), catalog.noun == "recording"
    wanted, suffix = (is_audio, "wav") if sound else (is_image, "png")
    if not catalog.literal:
        refuse = layouts.refuse_annotated_recordings if sound else layouts.refuse_annotated_images
        refuse(root, found)
    label_of = labels.of if catalog.literal else labels.of_cell
    grouped = any(len(file.parts) > 2 for file in found if wanted(file))
    catalog.unit = "subfolder" if grouped else catalog.unit
    names: dict[tuple[str, ...], str] = {}
    for file in found:
        *folders, _ = file.parts
        if not wanted(file):
            catalog.left_out["not audio" if sound else "not an image"].append(file.as_posix())
        elif not folders:
            catalog.left_out["not in a class folder"].append(file.as_posix())
        elif len(folders) == 1:
            loose = Recording(file.as_posix(), label_of(folders[0]), identified=not grouped)
            catalog.recordings.append(loose)
        else:
            label, (top, subfolder) = label_of(folders[0]), folders[:2]
            key = (top, subfolder) if catalog.literal else (label, group_key(subfolder))
            group = names.setdefault(key, f"{top}/{subfolder}")
            catalog.recordings.append(Recording(file.as_posix(), label, (group,)))
    if labels and all(map(layouts.is_part, labels)) and not catalog.literal:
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


class Folder(AudioClips):
    DESCRIPTION = "Recordings in class subfolders, or listed in a CSV file."

    @classmethod
    def list_recordings(cls, root: Path, data: DataSettings) -> Catalog:
        catalog = Catalog(root if root.is_dir() else root.parent, "recording", literal=data.literal)
        if root.is_dir():
            return _from_subfolders(root, list(walk(root)), catalog)
        return read_listing(root, catalog)


class ImageFolder(ImageSet):
    DESCRIPTION = "Images with box files, in class subfolders, or listed in a CSV file."

    @classmethod
    def list_images(cls, root: Path, scenes: bool, literal: bool = False) -> Catalog:
        catalog = Catalog(root if root.is_dir() else root.parent, "scene", "image", literal=literal)
        if not root.is_dir():
            if root.suffix.lower() == ".json":
                return coco.from_file(root, literal)
            if yolo.is_yaml(root):
                return ultralytics.from_yaml(root, literal)
            return read_listing(root, catalog)
        found = list(walk(root))
        if boxed := annotated_images(root, found, literal):
            for file in coco.candidates(root, found)[:1]:
                boxed.notes.append(
                    f"{file.as_posix()} is not read, since images have box files of their own. "
                    "To use it instead, give it as data.path"
                )
        elif not literal:
            boxed = coco.from_folder(root, found)
        return boxed or _from_subfolders(root, found, catalog)
