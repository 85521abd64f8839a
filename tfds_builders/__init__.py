"""TFDS builders that turn folders of recordings into clips. They never touch the network."""

from tfds_builders.clips import AudioClips
from tfds_builders.deepship import Deepship
from tfds_builders.folder import Folder
from tfds_builders.shipsear import Shipsear
from tfds_builders.simulated import Simulated

__all__ = ["BUILDERS", "AudioClips", "Deepship", "Folder", "Shipsear", "Simulated"]

BUILDERS: dict[str, type[AudioClips]] = {
    "deepship": Deepship,
    "folder": Folder,
    "shipsear": Shipsear,
    "simulated": Simulated,
}
