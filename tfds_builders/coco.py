"""The catalog of the images that COCO annotation files list."""

import collections
import contextlib
import functools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfds_builders import layouts
from tfds_builders.annotations import add_scene
from tfds_builders.catalog import Annotation, Catalog, require_files
from uatr_jax.errors import FileError
from uatr_jax.io import coco
from uatr_jax.io.discovery import walk
from uatr_jax.io.tables import Spellings

# COCO itself and CVAT describe the same images again for other tasks.
_OTHER_TASK = re.compile(r"^(?:captions|image_info|labels|panoptic|person_keypoints|stuff)(?=_)")
_ANNOTATION_FOLDER = re.compile(r"(?:.*[-_ ])?(?:ann|anno|annot|annotation|label|json)s?", re.I)


def from_file(path: Path, literal: bool) -> Catalog:
    """Its images lie below its folder, or beside that if it is one such as `annotations`."""
    layouts.refuse_labelme(path)
    path = Path(os.path.abspath(path))  # noqa: PTH100 (links stay)
    holders = [folder for folder in path.parents[:2] if _ANNOTATION_FOLDER.fullmatch(folder.name)]
    listing = coco.read(path)
    for root in (path.parent, *(folder.parent for folder in holders)):
        catalog = _catalog(root, list(walk(root)), [listing], literal)
        if catalog.recordings or catalog.faults:
            break
    return require_files(catalog, f"those that {path.name} lists. Give a folder that holds both.")


def from_folder(root: Path, found: Sequence[Path]) -> Catalog | None:
    """None if no file among `found` holds COCO boxes."""
    listings = []
    for file in candidates(root, found):
        with contextlib.suppress(coco.NotBoxes):
            listings.append(coco.read(root / file))
    if not listings:
        return None
    catalog = _catalog(root, found, listings, literal=False)
    return require_files(catalog, f"those that {listings[0].path.name} lists.")


def candidates(root: Path, found: Sequence[Path]) -> list[Path]:
    """The files that look like COCO's annotations of objects, whole or not."""
    files = {file for file in found if file.suffix.lower() == ".json"}
    return [
        file
        for file in sorted(files)
        if file.with_name(_OTHER_TASK.sub("instances", file.name)) not in files - {file}
        and any(
            layouts.json_has(root / file, "images", key) for key in ("file_name", "annotations")
        )
    ]


def _matches(
    root: Path, images: Sequence[Path], listings: Sequence[coco.Annotations]
) -> Iterator[tuple[coco.Annotations, coco.Match]]:
    """Each file's images are sought in the nearest folder around it that has any of them."""
    below = collections.defaultdict(list)
    for image in images:
        for folder in image.parents:
            below[folder].append(image)
    files_below = functools.cache(lambda folder: coco.Files(below[folder]))
    for listing in listings:
        name = listing.path.relative_to(root)
        for folder in name.parents:
            matches = list(files_below(folder).find(listing.images, name))
            if any(match.files for match in matches):
                break
        yield from ((listing, match) for match in matches)


def _annotation(listing: coco.Annotations, image: coco.Image, literal: bool) -> Annotation:
    drawn = list(filter(_has_area, image.boxes))
    targets = [box for box in drawn if literal or not box.difficult]
    difficult = [box for box in drawn if box.difficult and not literal]
    return Annotation(
        labels=tuple(listing.categories[box.category_id] for box in targets),
        boxes=tuple(box.corners for box in targets),
        size=image.size,
        difficult=tuple(box.corners for box in difficult),
        difficult_labels=tuple(listing.categories[box.category_id] for box in difficult),
        outlined=any(box.outlined for box in drawn),
    )


def _has_area(box: coco.Box) -> bool:
    """A click without a drag leaves a box without any, and COCO's own files have some."""
    left, top, right, bottom = box.corners
    return left != right and top != bottom


def _check_pixels(listing: coco.Annotations) -> None:
    boxes = [box for image in listing.images for box in image.boxes if _has_area(box)]
    if boxes and all(max(box.corners) <= 2 for box in boxes):
        raise FileError(listing.path, "its boxes are shares of the image, and COCO's are pixels")


def _catalog(
    root: Path, found: Sequence[Path], listings: Sequence[coco.Annotations], literal: bool
) -> Catalog:
    catalog = Catalog(root, "scene", "image", literal=literal)
    images = layouts.scenes_among(found)
    names = {listing: listing.path.relative_to(root).as_posix() for listing in listings}
    for listing, name in names.items():
        _check_pixels(listing)
        catalog.left_out["annotations of an image that is not listed"] += [name] * listing.strays
        if not any(image.boxes or image.fault for image in listing.images):
            catalog.notes.append(
                f"{name} has no boxes at all, so its images count as empty scenes. If they are "
                "not yet labelled, move it away"
            )

    claims, owners = collections.defaultdict(list), {}
    for listing, match in _matches(root, images, listings):
        owners[match.image] = listing
        for file in match.files:
            claims[file].append(match)

    placed = set[coco.Image]()
    for file in images:
        source = file.as_posix()
        if file not in claims:
            catalog.left_out["not listed in the annotations"].append(source)
            continue
        match, *rivals = coco.best_fits(claims[file])
        placed.update(one.image for one in (match, *rivals))
        image, listing = match.image, owners[match.image]
        annotation = _annotation(listing, image, literal)
        differing = [
            names[owners[rival.image]]
            for rival in rivals
            if _drawn(_annotation(owners[rival.image], rival.image, literal)) != _drawn(annotation)
        ]
        if len(match.files) > 1:
            other = next(other for other in match.files if other != file).as_posix()
            catalog.faults[source] = f"{image.file_name!r} in {names[listing]} could be {other} too"
        elif differing:
            catalog.faults[source] = (
                f"it is listed twice with different boxes, in {names[listing]} and "
                f"{differing[0]}; data.path may be one file"
            )
        elif image.fault:
            catalog.faults[source] = f"in {names[listing]}, {image.fault}"
        else:
            flat = sum(not _has_area(box) for box in image.boxes)
            catalog.left_out["boxes without area"] += [source] * flat
            add_scene(catalog, source, annotation)
    catalog.left_out["listed but not found"] += [
        image.file_name for image in owners if image not in placed
    ]
    catalog.relabel(Spellings().of)
    layouts.note_parts(catalog)
    return catalog


def _drawn(annotation: Annotation) -> list[tuple[str, tuple[float, ...]]]:
    return sorted(zip(annotation.labels, annotation.boxes, strict=True))
