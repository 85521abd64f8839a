"""Pascal VOC's XML file of an image's boxes."""

from pathlib import Path
from xml.etree import ElementTree

from tfds_builders.annotations import read_number
from tfds_builders.catalog import Annotation
from uatr_jax.errors import FileError
from uatr_jax.io import tables


def read_voc(path: Path, literal: bool = False) -> Annotation:
    """Takes `xmin, ymin, xmax, ymax`, or Marine Debris's `x, y, w, h`.

    As in VOC's devkit, corners are pixels counted from 1, and a `difficult` object is no target.
    With `literal`, corners are edges counted from 0, and every object is a target.
    """
    try:
        root = ElementTree.fromstring(path.read_bytes().lstrip())
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from None
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise FileError(path, f"not well-formed UTF-8 XML ({error})") from None
    if root.tag != "annotation":
        raise FileError(path, f"not Pascal VOC: it starts with <{root.tag}>, not <annotation>")
    labels, boxes, difficult_labels, difficult = [], [], [], []
    for number, target in enumerate(root.findall("object"), 1):
        if not (name := tables.tidy(target.findtext("name", ""))):
            raise FileError(path, f"object {number} has no <name>")
        sized = target.find("bndbox/w") is not None
        left, top, third, fourth = (
            read_number(path, target.findtext(f"bndbox/{key}"), f"<{key}> of object {number}")
            for key in (("x", "y", "w", "h") if sized else ("xmin", "ymin", "xmax", "ymax"))
        )
        if sized:
            third, fourth = left + third, top + fourth
        elif not literal:  # Some tools write 0 for the image's edge.
            left, top = (max(corner - 1, min(corner, 0.0)) for corner in (left, top))
        if not literal and target.findtext("difficult", "").strip().lower() in ("1", "true"):
            difficult_labels.append(name)
            difficult.append((left, top, third, fourth))
        else:
            labels.append(name)
            boxes.append((left, top, third, fourth))
    width, height = (
        read_number(path, root.findtext(f"size/{key}", "").strip() or "0", f"<{key}>")
        for key in ("width", "height")
    )
    size = (width, height) if width and height else None
    return Annotation(
        tuple(labels),
        tuple(boxes),
        size,
        difficult=tuple(difficult),
        difficult_labels=tuple(difficult_labels),
    )
