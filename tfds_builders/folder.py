"""Your own recordings or images: class subfolders, annotations, or a CSV file of path and label."""

from pathlib import Path

from tfds_builders import annotated, coco, layouts, selection_tables, ultralytics, yolo
from tfds_builders.box_files import annotated_images
from tfds_builders.catalog import Catalog, Recording, require_files
from tfds_builders.clips import AudioClips
from tfds_builders.listing import read_listing
from tfds_builders.pictures import ImageSet
from uatr_jax.config import DataSettings
from uatr_jax.config.data import NO_ANNOTATIONS
from uatr_jax.errors import UatrError
from uatr_jax.io.discovery import is_audio, is_image, walk
from uatr_jax.io.tables import Spellings, group_key


def _from_subfolders(root: Path, found: list[Path], catalog: Catalog) -> Catalog:
    labels, sound = Spellings(), catalog.noun == "recording"
    wanted, suffix = (is_audio, "wav") if sound else (is_image, "png")
    if not catalog.literal and not sound:
        layouts.refuse_annotated_images(root, found)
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


def _is_table(path: Path) -> bool:
    return selection_tables.is_raven(path) or selection_tables.is_audacity(path)


def _with_named_annotations(root: Path, data: DataSettings) -> Catalog:
    named = Path(data.annotations).expanduser()
    if not named.exists():
        raise UatrError(f"data.annotations does not exist: {named.absolute()}")
    index = annotated.index_of(root, list(walk(root)))
    if named.is_file() and not _is_table(named):
        catalog = Catalog(root, "recording")
        return read_listing(named, catalog, data.label_column, data.default_label)
    if not (tables := annotated.tables_in(named, index) if named.is_dir() else [named]):
        raise UatrError(
            f"data.annotations, {named}, holds no Raven selection table, and no Audacity labels "
            f"that are named after a recording in {root}."
        )
    return annotated.read_annotated(index, tables, data, were_named=True)


def _of_one_table(table: Path, data: DataSettings) -> Catalog:
    """Its recordings lie below its folder, or beside a folder with a name such as `tables`."""
    root = table.parent
    index = annotated.index_of(root, list(walk(root)))
    if not index.sources and annotated.holds_tables(root.resolve()):
        root = root.resolve().parent
        index = annotated.index_of(root, list(walk(root)))
    return annotated.read_annotated(index, [table], data, were_named=True)


def _of_folder(root: Path, data: DataSettings) -> Catalog:
    found = list(walk(root))
    if not data.literal and data.annotations != NO_ANNOTATIONS:
        index = annotated.index_of(root, found)
        tables = annotated.tables_among([root / file for file in found], index)
        if not tables and not any("/" in source for source in index.sources):
            sisters = filter(annotated.holds_tables, sorted(root.resolve().parent.iterdir()))
            tables = [t for one in sisters if one.is_dir() for t in annotated.tables_in(one, index)]
        if tables:
            return annotated.read_annotated(index, tables, data, were_named=False)
    return _from_subfolders(root, found, Catalog(root, "recording", literal=data.literal))


class Folder(AudioClips):
    """Your own recordings, as `data.name=folder` reads them.

    Args:
        path: class subfolders, recordings with Raven or Audacity tables, one table, or a CSV file.
        **options: those of `AudioClips`.

    Example:
        >>> from tfds_builders import Folder
        >>> builder = Folder(path=recordings, clip_s=0.5, sample_rate=8000)
        >>> builder.download_and_prepare()
        >>> sorted(builder.as_data_source("clips")[0])
        ['audio', 'group', 'label', 'source', 'start_sample']
    """

    DESCRIPTION = "Recordings in class subfolders, with selection tables, or listed in a CSV file."

    @classmethod
    def list_recordings(cls, root: Path, data: DataSettings) -> Catalog:
        if data.annotations not in ("", NO_ANNOTATIONS):
            return _with_named_annotations(root, data)
        if root.is_dir():
            return _of_folder(root, data)
        if _is_table(root) and not data.literal:
            return _of_one_table(root, data)
        catalog = Catalog(root.parent, "recording", literal=data.literal)
        return read_listing(root, catalog, data.label_column, data.default_label)


class ImageFolder(ImageSet):
    """Your own images, as `data.name=folder` reads them.

    Args:
        path: class subfolders, images with Pascal VOC, YOLO or COCO boxes, or a CSV file.
        **options: those of `ImageSet`.

    Example:
        >>> from tfds_builders import ImageFolder
        >>> ImageFolder(path=scenes, image_size=(32, 32)).classes
        ['aircraft', 'mine', 'wreck']
    """

    DESCRIPTION = "Images with box files, in class subfolders, or listed in a CSV file."

    def _list(self, data: DataSettings) -> Catalog:
        if not data.label_column:
            return super()._list(data)
        if (table := self.locate(data)).is_dir():
            raise UatrError("For images, data.label_column needs a CSV file as data.path.")
        catalog = Catalog(table.parent, "scene", "image", literal=data.literal)
        return read_listing(table, catalog, data.label_column)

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
