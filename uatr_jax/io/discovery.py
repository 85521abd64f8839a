"""Finds the audio and image files below a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

import soundfile

from uatr_jax.errors import UatrError

_DECODED_AUDIO = soundfile.available_formats().keys() - {"RAW", "MAT4", "MAT5", "HTK"}
_OTHER_SPELLINGS = {"aif", "aifc", "bwf", "oga", "opus", "snd", "sph", "wave"}
_DECODED_IMAGES = "bmp gif jfif jp2 jpe jpeg jpg pgm png pnm ppm tif tiff webp"
# These cannot be decoded. Counting them gets them refused by name, not passed by.
_OTHER_AUDIO, _OTHER_IMAGES = {"aac", "m4a", "wma"}, ["avif", "heic", "heif"]
AUDIO_SUFFIXES = {f".{name.lower()}" for name in _DECODED_AUDIO | _OTHER_SPELLINGS | _OTHER_AUDIO}
IMAGE_SUFFIXES = {f".{name}" for name in _DECODED_IMAGES.split() + _OTHER_IMAGES}
# Formats of recorders and sonars that only their makers' programs read.
UNPACKING = {
    ".sud": "Unpack them to WAV with SoundTrap Host.",
    **dict.fromkeys((".dsg", ".dtg", ".w4v", ".wac"), "Convert them to WAV."),
    **dict.fromkeys((".aris", ".ddf", ".jsf", ".xtf"), "Export them as images."),
}
_SYSTEM_FOLDERS = (
    ".",
    "__MACOSX",
    "@eaDir",
    "$RECYCLE.BIN",
    "System Volume Information",
    "lost+found",
)


def is_litter(name: str) -> bool:
    """Whether a file is one that systems leave beside the data."""
    return name.startswith(".") or name.lower() in ("thumbs.db", "desktop.ini")


def is_audio(file: Path) -> bool:
    return file.suffix.lower() in AUDIO_SUFFIXES


def is_image(file: Path) -> bool:
    return file.suffix.lower() in IMAGE_SUFFIXES


def _raise(error: OSError) -> None:
    raise error


def walk(root: Path) -> Iterator[Path]:
    """Files below `root`, relative to it and in a fixed order, less what systems leave behind."""
    if not root.is_dir():
        raise UatrError(f"data.path must be a folder or an archive, and {root} is neither.")
    root = root.resolve()
    for folder, subfolders, files in os.walk(root, onerror=_raise, followlinks=True):
        here = Path(folder)
        above = {parent.resolve() for parent in (here, *here.parents)}
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not name.startswith(_SYSTEM_FOLDERS)
            and (here / name).resolve() not in above  # A link back up would never end.
        )
        for name in sorted(files):
            if name != name.encode(errors="replace").decode():
                raise UatrError(f"The name {str(here / name)!a} is not UTF-8; rename the file.")
            if not is_litter(name):
                yield here.relative_to(root) / name
