"""Finds images that are copies though rescaled, recoloured, flipped or turned by right angles.

An image's signature is the cosine transform of its band-passed thumbnail. A flip only changes the
signs of the odd coefficients, so two matrix products compare all eight flips and turns.
"""

import numpy as np
from jaxtyping import Float, Int
from PIL import Image
from scipy import fft, ndimage

from uatr_jax.duplicates import neighbours
from uatr_jax.io.images import Box, whole_pixels

Signatures = Float[np.ndarray, "n 24 24"]
Pairs = Float[np.ndarray, "pairs 3"]

THUMBNAIL, SIDE = 48, 24
_FREQUENCIES = np.pi * np.hypot(*np.ogrid[:SIDE, :SIDE]) / THUMBNAIL
# A Gaussian of 0.7 pixels less one of 4: drops the speckle, and the shading across a swath.
_BAND = np.exp(-0.5 * (0.7 * _FREQUENCIES) ** 2) - np.exp(-0.5 * (4 * _FREQUENCIES) ** 2)

# Chosen by eye on SCTD's boxes, where the likeness of copies falls away below this.
ALIKE = 0.6
NEIGHBOURS = 8
# Up to this many, comparing every pair is as quick as the index, and misses no faint copy.
MOST_COMPARED_IN_FULL = 6000
_BLANK_LEVELS = 8
_TILE_ROWS, _TILE_COLUMNS = 256, 1024


def without_blank_corners(grey: Image.Image) -> Image.Image:
    """Fills the blank that a turn or a letterbox leaves, which would make all such images alike."""
    right, bottom = grey.width - 1, grey.height - 1
    corners = np.array([grey.getpixel((x, y)) for x in (0, right) for y in (0, bottom)])
    if np.ptp(corners) > _BLANK_LEVELS:
        return grey
    pixels = np.asarray(grey.resize((2 * THUMBNAIL,) * 2, Image.Resampling.NEAREST))
    regions = ndimage.label(np.abs(pixels - corners.mean()) <= _BLANK_LEVELS)[0]
    blank = np.isin(regions, regions[[0, 0, -1, -1], [0, -1, 0, -1]]) & (regions > 0)
    if not 0.01 < blank.mean() < 0.6:  # Beyond that, it is the picture's own background.
        return grey
    blank = ndimage.binary_dilation(blank, iterations=2)
    nearest = ndimage.distance_transform_edt(blank, return_distances=False, return_indices=True)
    smooth = np.asarray(grey.resize(pixels.shape, Image.Resampling.BILINEAR))
    return Image.fromarray(smooth[tuple(nearest)])


def signature(grey: Image.Image, box: Box | None = None) -> Int[np.ndarray, "24 24"]:
    region = grey if box is None else grey.crop(whole_pixels(box))
    thumbnail = region.convert("F").resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BILINEAR)
    coefficients = fft.dctn(np.asarray(thumbnail), norm="ortho")[:SIDE, :SIDE] * _BAND
    return (coefficients * (127 / max(np.abs(coefficients).max(), 1e-2))).round().astype(np.int8)


def unit(signatures: np.ndarray) -> Signatures:
    signatures = signatures.astype(np.float32)
    return signatures / np.maximum(np.linalg.norm(signatures, axis=(1, 2), keepdims=True), 1e-6)


def views(signatures: Signatures) -> list[Signatures]:
    """The signatures of the eight flips and turns."""
    signs = np.resize(np.array([1, -1], np.int8), SIDE)
    return [
        view * down[:, None] * across
        for view in (signatures, signatures.mT)
        for down in (signs, signs**2)
        for across in (signs, signs**2)
    ]


def _by_parity(signatures: Signatures) -> Float[np.ndarray, "4 n 144"]:
    parts = [signatures[:, row::2, column::2] for row in (0, 1) for column in (0, 1)]
    return np.stack(parts).reshape(4, len(signatures), -1)


def _likeness(ours: np.ndarray, turned: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """The largest correlation over flips, turns and an inverted palette."""
    best = np.float32(0)
    for own in (ours, turned):
        neither, across, down, both = own @ theirs.mT
        best = np.maximum(best, np.abs(neither + both) + np.abs(across + down))
        best = np.maximum(best, np.abs(neither - both) + np.abs(across - down))
    return np.asarray(best)


def compare_in_full(signatures: np.ndarray, among: np.ndarray | None = None) -> Pairs:
    """`alike_pairs`, from a comparison of every pair."""
    scaled = unit(signatures)
    ours, turned = _by_parity(scaled), _by_parity(scaled.mT)
    theirs = ours if among is None else _by_parity(unit(among))
    pairs = [np.empty((0, 3))]
    for rows in neighbours.in_blocks(len(scaled), "Comparing", _TILE_ROWS):
        others = theirs[:, : rows.stop] if among is None else theirs
        tiles = np.split(others, range(_TILE_COLUMNS, others.shape[1], _TILE_COLUMNS), axis=1)
        likeness = np.hstack([_likeness(ours[:, rows], turned[:, rows], tile) for tile in tiles])
        if among is None:
            likeness[:, rows] = np.tril(likeness[:, rows], -1)
        for row in np.flatnonzero(likeness.max(1) > ALIKE):
            close = np.flatnonzero(likeness[row] > ALIKE)
            if len(close) > NEIGHBOURS:
                close = close[np.argpartition(-likeness[row, close], NEIGHBOURS)[:NEIGHBOURS]]
            own = np.full(len(close), rows.start + row)
            pairs.append(np.column_stack([own, close, likeness[row, close]]))
    return np.vstack(pairs)


def search_index(signatures: np.ndarray, among: np.ndarray | None = None) -> Pairs:
    """`alike_pairs`, from the candidates that an index gives for each view and palette."""
    theirs = signatures if among is None else among
    queries = [
        neighbours.signs(
            [palette * view for view in views(signatures[rows]) for palette in (1, -1)]
        )
        for rows in neighbours.in_blocks(len(signatures), "Indexing")
    ]
    pairs = neighbours.candidates(
        np.vstack(queries), neighbours.signs([theirs]), NEIGHBOURS, same_set=among is None
    )
    likeness = np.empty(len(pairs))
    for rows in neighbours.in_blocks(len(pairs), "Comparing", _TILE_ROWS):
        one, other = unit(signatures[pairs[rows, 0]]), unit(theirs[pairs[rows, 1]])
        # Each pair is a matrix of one row and one column.
        sides = [_by_parity(side)[:, :, None] for side in (one, one.mT, other)]
        likeness[rows] = _likeness(*sides)[:, 0, 0]
    return np.column_stack([pairs, likeness])[likeness > ALIKE]


def alike_pairs(signatures: np.ndarray, among: np.ndarray | None = None) -> Pairs:
    """Rows of `(i, j, likeness)`: each signature's closest few among the others, or `among`."""
    few = min(len(signatures), len(signatures if among is None else among))
    return (compare_in_full if few <= MOST_COMPARED_IN_FULL else search_index)(signatures, among)
