"""What is kept of each image to find its copies."""

import base64
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from uatr_jax.duplicates import flips, turns
from uatr_jax.io.images import Box, Picture

# Their signatures are held in memory, and the search has been measured no further.
MOST_IMAGES = 200_000
SWATH_ASPECT = 4
_RINGS_BYTES = turns.RINGS * turns.ANGLES


class Looks(NamedTuple):
    """The signatures of some images."""

    signatures: np.ndarray
    """Of each image, and then of each drawn box: a copy may frame its target differently."""
    owners: np.ndarray
    """The image that each of those is of."""
    rings: np.ndarray


def _without_stripes(swath: Image.Image) -> Image.Image:
    """Every swath of a sonar has the same nadir and the same shading over range."""
    pixels = np.asarray(swath.reduce(max(min(swath.size) // (2 * turns.THUMBNAIL), 1)))
    pixels = pixels - pixels.mean(0)
    return Image.fromarray(pixels - pixels.mean(1, keepdims=True))


def take(picture: Picture, boxes: Sequence[Box] = ()) -> str:
    """The signatures of an image and of the boxes drawn on it, as text."""
    grey = picture.grey()
    if max(grey.size) >= SWATH_ASPECT * min(grey.size) and min(grey.size) >= turns.THUMBNAIL:
        grey = _without_stripes(grey)
    signatures = [turns.signature(grey), flips.signature(flips.without_blank_corners(grey))]
    signatures += [flips.signature(picture.grey(box)) for box in boxes]
    return base64.b64encode(b"".join(one.tobytes() for one in signatures)).decode()


def decode(texts: Sequence[str]) -> Looks:
    raw = [base64.b64decode(text) for text in texts]
    rings = np.frombuffer(b"".join(one[:_RINGS_BYTES] for one in raw), np.int8)
    signatures = np.frombuffer(b"".join(one[_RINGS_BYTES:] for one in raw), np.int8)
    counts = [(len(one) - _RINGS_BYTES) // flips.SIDE**2 for one in raw]
    return Looks(
        signatures.reshape(-1, flips.SIDE, flips.SIDE),
        np.repeat(np.arange(len(raw)), counts),
        rings.reshape(-1, turns.RINGS, turns.ANGLES),
    )
