"""TFDS builders that turn folders into clips, crops or scenes. They download only on request."""

from uatr_jax.process import side_effects

with side_effects.undone():
    import tensorflow_datasets  # noqa: F401

from tfds_builders.catalog import Annotation, Catalog, Recording, Span
from tfds_builders.clips import AudioClips
from tfds_builders.deepship import Deepship
from tfds_builders.folder import Folder, ImageFolder
from tfds_builders.pictures import ImageSet
from tfds_builders.shipsear import Shipsear
from tfds_builders.simulated import Simulated, SimulatedSonar
from tfds_builders.sonar import MERGEABLE, MarineDebris, Merged, Sctd

__all__ = [
    "AUDIO",
    "IMAGES",
    "Annotation",
    "AudioClips",
    "Catalog",
    "Deepship",
    "Folder",
    "ImageFolder",
    "ImageSet",
    "MarineDebris",
    "Merged",
    "Recording",
    "Sctd",
    "Shipsear",
    "Simulated",
    "SimulatedSonar",
    "Span",
]

AUDIO: dict[str, type[AudioClips]] = {
    "deepship": Deepship,
    "folder": Folder,
    "shipsear": Shipsear,
    "simulated": Simulated,
}
IMAGES: dict[str, type[ImageSet]] = {**MERGEABLE, "simulated": SimulatedSonar}
