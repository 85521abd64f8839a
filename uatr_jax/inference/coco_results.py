"""A detector's boxes in COCO's format for results, which pycocotools and its like score."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from uatr_jax.errors import UatrError
from uatr_jax.io import coco
from uatr_jax.process.console import count, say


def _category_ids(
    annotations: coco.Annotations, classes: Sequence[str], renamed: Mapping[str, str]
) -> dict[str, coco.Id]:
    """A detector of one class may call it anything, if the file has only one too."""
    used = {box.category_id for image in annotations.images for box in image.boxes}
    ids = {}
    for name in classes:
        spellings = [name, *(old for old, new in renamed.items() if new == name)]
        found = [own for own in map(annotations.category_id, spellings) if own is not None]
        if not found and not len(classes) == len(used) == 1:
            raise UatrError(f"{annotations.path} has no category for this run's class {name!r}.")
        ids[name] = found[0] if found else used.pop()
    return ids


def _image_ids(annotations: coco.Annotations, files: Sequence[Path]) -> dict[Path, coco.Id]:
    ids = {file: image.id for file, image in coco.match_files(annotations, files).items()}
    if files and not ids:
        raise UatrError(f"{annotations.path} lists none of these images, such as {files[0]}.")
    if others := [file for file in files if file not in ids]:
        say(
            f"The COCO results leave out {count(len(others), 'image')} that {annotations.path} "
            f"does not list, such as {others[0]}."
        )
    return ids


def _ids_by_name(files: Sequence[Path]) -> dict[Path, coco.Id]:
    """As Ultralytics has them: a file's stem, as a number if it is one. Namesakes go by path."""
    stems: list[coco.Id] = [int(one.stem) if one.stem.isdecimal() else one.stem for one in files]
    are_distinct = len(set(stems)) == len(stems)
    return dict(zip(files, stems if are_distinct else map(Path.as_posix, files), strict=True))


class CocoResults:
    """Making it refuses an annotation file that does not fit, before any image is searched."""

    def __init__(
        self,
        files: Sequence[Path],
        classes: Sequence[str],
        renamed: Mapping[str, str],
        ids_from: Path | None,
    ) -> None:
        if ids_from:
            annotations = coco.read(ids_from)
            self._categories = _category_ids(annotations, classes, renamed)
            self._images = _image_ids(annotations, files)
        else:
            self._categories = {name: number for number, name in enumerate(classes, 1)}
            self._images = _ids_by_name(files)

    def of(self, rows: Iterable[Sequence[Any]]) -> list[dict[str, Any]]:
        """From the rows that `predict` gives."""
        results = []
        for file, *numbers, label in rows:
            if Path(file) not in self._images:
                continue
            left, top, right, bottom, score = map(float, numbers)
            results.append(
                {
                    "image_id": self._images[Path(file)],
                    "category_id": self._categories[label],
                    "bbox": [left, top, round(right - left, 1), round(bottom - top, 1)],
                    "score": score,
                    "file_name": file,
                    "category_name": label,
                }
            )
        return results
