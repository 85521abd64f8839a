"""Finds images that are copies of one another, though rescaled, flipped, turned or recoloured.

An image's signature is the cosine transform of its band-passed thumbnail. A flip only changes the
signs of the odd coefficients, so two matrix products compare all eight flips and turns.
"""

import dataclasses

import numpy as np
from jaxtyping import Float, Int
from PIL import Image
from scipy import fft, sparse
from scipy.cluster.hierarchy import DisjointSet

from uatr_jax.console import progress
from uatr_jax.images import Box, whole_pixels

Signatures = Float[np.ndarray, "n 24 24"]

THUMBNAIL, SIDE = 48, 24
_FREQUENCIES = np.pi * np.hypot(*np.ogrid[:SIDE, :SIDE]) / THUMBNAIL
# A Gaussian of 0.7 pixels less one of 4: drops the speckle, and the shading across a swath.
_BAND = np.exp(-0.5 * (0.7 * _FREQUENCIES) ** 2) - np.exp(-0.5 * (4 * _FREQUENCIES) ** 2)

# Chosen by eye on SCTD's boxes, where the likeness of copies falls away below this.
ALIKE = 0.6
# Above this, two pictures are one even if they belong to a crowd.
SAME = 0.97
NEIGHBOURS = 8
# A group may hold this share of its class, within these bounds.
LARGEST_SHARE, LARGEST_BOUNDS = 0.1, (12, 400)
_TILE_ROWS, _TILE_COLUMNS = 256, 1024


def signature(grey: Image.Image, box: Box | None = None) -> Int[np.ndarray, "24 24"]:
    region = grey if box is None else grey.crop(whole_pixels(box))
    thumbnail = region.convert("F").resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BILINEAR)
    coefficients = fft.dctn(np.asarray(thumbnail), norm="ortho")[:SIDE, :SIDE] * _BAND
    return (coefficients * (127 / max(np.abs(coefficients).max(), 1e-2))).round().astype(np.int8)


def _unit(signatures: np.ndarray) -> Signatures:
    signatures = signatures.astype(np.float32)
    return signatures / np.maximum(np.linalg.norm(signatures, axis=(1, 2), keepdims=True), 1e-6)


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


def alike_pairs(
    signatures: np.ndarray, among: np.ndarray | None = None
) -> Float[np.ndarray, "pairs 3"]:
    """Rows of `(i, j, likeness)`: each signature's closest few among the earlier ones, or `among`.

    Every pair is compared, since copies at a likeness of 0.6 defeat approximate search.
    """
    unit = _unit(signatures)
    ours, turned = _by_parity(unit), _by_parity(unit.mT)
    theirs = ours if among is None else _by_parity(_unit(among))
    pairs = [np.empty((0, 3))]
    for start in progress("Comparing", range(0, len(unit), _TILE_ROWS)):
        rows = slice(start, start + _TILE_ROWS)
        others = theirs[:, : rows.stop] if among is None else theirs
        tiles = np.split(others, range(_TILE_COLUMNS, others.shape[1], _TILE_COLUMNS), axis=1)
        likeness = np.hstack([_likeness(ours[:, rows], turned[:, rows], tile) for tile in tiles])
        if among is None:
            likeness[:, start:] = np.tril(likeness[:, start:], -1)
        for row in np.flatnonzero(likeness.max(1) > ALIKE):
            close = np.flatnonzero(likeness[row] > ALIKE)
            if len(close) > NEIGHBOURS:
                close = close[np.argpartition(-likeness[row, close], NEIGHBOURS)[:NEIGHBOURS]]
            pairs.append(
                np.column_stack([np.full(len(close), start + row), close, likeness[row, close]])
            )
    return np.vstack(pairs)


def _without_background(signatures: Signatures) -> Signatures:
    """Takes out what a crowd's members share, in any of its flips and turns."""
    shared = np.median(signatures, axis=0)
    signs = (-1.0) ** np.arange(SIDE)
    views = [
        (view * down[:, None] * across).ravel()
        for view in (shared, shared.T)
        for down in (signs, signs**2)
        for across in (signs, signs**2)
    ]
    flat, basis = signatures.reshape(len(signatures), -1), np.array(views, np.float32)
    return (flat - (flat @ np.linalg.pinv(basis, 1e-3)) @ basis).reshape(signatures.shape)


@dataclasses.dataclass(frozen=True)
class Grouping:
    groups: list[int]
    """For each image, the first image of its group."""
    parted: int
    """Images that look like one in another group, because joining them would make it too large."""


def group_copies(signatures: np.ndarray, owners: np.ndarray, class_sizes: np.ndarray) -> Grouping:
    """Groups images, given signatures of them or of their boxes, and the image that owns each.

    Frames of a fixed sensor all look alike. Such a crowd is compared again without its shared
    background. Links are then made strongest first, and none may make a group too large.
    """
    largest = np.clip(LARGEST_SHARE * class_sizes, *LARGEST_BOUNDS)
    pairs = alike_pairs(signatures)
    first, second = pairs[:, :2].T.astype(int)
    graph = sparse.coo_array((pairs[:, 2], (first, second)), (len(owners),) * 2)
    chains = sparse.csgraph.connected_components(graph, directed=False)[1]
    kept, again = np.ones(len(pairs), bool), []
    for chain in np.flatnonzero(np.bincount(chains) > LARGEST_BOUNDS[0]):
        members = np.flatnonzero(chains == chain)
        if len(set(owners[members])) > largest[owners[members]].max():
            kept &= (chains[first] != chain) | (pairs[:, 2] > SAME)
            found = alike_pairs(_without_background(_unit(signatures[members])))
            # These outrank any link that the background may have made.
            again.append(np.column_stack([members[found[:, :2].astype(int)], 1 + found[:, 2]]))
    pairs = np.vstack([pairs[kept], *again])

    links, parted = DisjointSet(range(len(class_sizes))), set()
    for one, other in owners[
        pairs[np.argsort(-pairs[:, 2], kind="stable"), :2].astype(int)
    ].tolist():
        if links.connected(one, other):
            continue
        if links.subset_size(one) + links.subset_size(other) <= max(largest[one], largest[other]):
            links.merge(one, other)
        else:
            parted |= {one, other}
    leaders: dict[int, int] = {}
    return Grouping([leaders.setdefault(links[image], image) for image in links], len(parted))
