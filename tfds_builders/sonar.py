"""The public sonar image sets, and several sets as one."""

import dataclasses
import os
from pathlib import Path

from tfds_builders.box_files import annotated_images
from tfds_builders.catalog import Catalog, Recording, require_files
from tfds_builders.folder import ImageFolder
from tfds_builders.pictures import ImageSet
from tfds_builders.prepared import NO_LICENCE
from uatr_jax.config import DataSettings
from uatr_jax.errors import UatrError, unknown_choice
from uatr_jax.io.discovery import is_image, walk
from uatr_jax.io.tables import Spellings, class_key


class Sctd(ImageSet):
    """SCTD's side-scan images, as crops or scenes, grouped with their copies.

    Args:
        path: its folder or archive, with Pascal VOC files.
        **options: those of `ImageSet`, such as `scenes=True`, or `download=True` for version 1.0.

    Example:
        With simulated scenes in place of the set:

        >>> from tfds_builders import Sctd
        >>> builder = Sctd(path=scenes, image_size=(32, 32), scenes=True)
        >>> builder.download_and_prepare()
        >>> sorted(builder.as_data_source("scenes")[0])
        ['group', 'image', 'objects', 'source']
    """

    DESCRIPTION = "SCTD: side-scan images of wrecks, aircraft and drowned people, with boxes."
    CITATION = (
        "Zhang, P., Tang, J., Zhong, H., Ning, M., Liu, D. and Wu, K. Self-trained target "
        "detection of radar and sonar images using automatic deep learning. IEEE Transactions on "
        "Geoscience and Remote Sensing 60 (2022)."
    )
    HOMEPAGE, TERMS = "https://github.com/MingqiangNing/SCTD", NO_LICENCE
    URL = f"{HOMEPAGE}/raw/master/SCTD.zip"
    EXPECTED = f"JPEGImages/ and Annotations/, as in SCTD.zip at {HOMEPAGE}."

    @classmethod
    def list_images(cls, root: Path, scenes: bool, literal: bool = False) -> Catalog:
        return require_files(
            annotated_images(root, list(walk(root)), literal) or Catalog(root, "scene", "image"),
            cls.EXPECTED,
        )


class MarineDebris(ImageSet):
    """Crops come from `watertank-cropped/`, and scenes from `watertank-segmentation/`."""

    DESCRIPTION = "Marine Debris: ten kinds of litter in a water tank, by forward-looking sonar."
    CITATION = (
        "Valdenegro-Toro, M. and others. Marine Debris forward-looking sonar datasets. "
        "github.com/mvaldenegro/marine-debris-fls-datasets."
    )
    HOMEPAGE = "https://github.com/mvaldenegro/marine-debris-fls-datasets"
    TERMS = f"Cite its makers, and see {HOMEPAGE} for their terms."
    EXPECTED = (
        f"watertank-cropped/ for crops, or watertank-segmentation/ for scenes, from {HOMEPAGE}."
    )

    @classmethod
    def list_images(cls, root: Path, scenes: bool, literal: bool = False) -> Catalog:
        folder = "watertank-segmentation" if scenes else "watertank-cropped"
        inside = root.resolve().name == folder
        found = [file for file in walk(root) if inside or folder in file.parts]
        catalog = Catalog(root, "scene" if scenes else "look-alike set", "image", literal=literal)
        if not scenes:
            catalog.recordings = [
                Recording(file.as_posix(), file.parent.name) for file in filter(is_image, found)
            ]
        elif boxed := annotated_images(root, found, literal):
            catalog = boxed
            # The tank's wall is boxed too, and is not debris.
            catalog.relabel(lambda label: None if label.lower() == "wall" else label.lower())
        return require_files(catalog, cls.EXPECTED)


MERGEABLE: dict[str, type[ImageSet]] = {
    "folder": ImageFolder,
    "marine_debris": MarineDebris,
    "sctd": Sctd,
}


class Merged(ImageSet):
    """`name="sctd+folder", path="A:B"`. Classes of one name become one class."""

    DESCRIPTION = "Several image sets, merged by class name."

    def _list(self, data: DataSettings) -> Catalog:
        names, paths = data.name.split("+"), data.path.split(os.pathsep)
        if unknown := set(names) - MERGEABLE.keys():
            raise UatrError(unknown_choice("set to merge", min(unknown), MERGEABLE))
        if len(names) != len(paths):
            raise UatrError(
                f"data.name lists {len(names)} sets, so data.path needs as many paths, joined by "
                f"{os.pathsep!r} (got {data.path!r})."
            )
        parts = [
            MERGEABLE[name].list_images(
                self.locate(data.model_copy(update={"path": path})), self.scenes, data.literal
            )
            for name, path in zip(names, paths, strict=True)
        ]
        roots = [Path(os.path.abspath(part.root)) for part in parts]  # noqa: PTH100 (links stay)
        merged = Catalog(Path(os.path.commonpath(roots)), "scene", "image")
        for part, root in zip(parts, roots, strict=True):
            prefix = root.relative_to(merged.root)
            merged.recordings += [
                dataclasses.replace(
                    one,
                    source=(prefix / one.source).as_posix(),
                    groups=tuple((prefix / group).as_posix() for group in one.groups),
                )
                for one in part.recordings
            ]
            merged.faults |= {(prefix / name).as_posix(): why for name, why in part.faults.items()}
            merged.notes += part.notes
            for reason, left in part.left_out.items():
                merged.left_out[reason] += left
        if len({one.source for one in merged.recordings}) < len(merged.recordings):
            raise UatrError(f"The paths in data.path overlap: {data.path}")
        merged.relabel(Spellings(class_key).of)
        return merged
