"""Groups images with their copies, and keeps a fixed sensor's frames from becoming one group."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Int
from scipy import sparse

from uatr_jax.duplicates import flips, turns
from uatr_jax.duplicates.flips import Pairs
from uatr_jax.duplicates.twins import Bond, Grouping, Kind, as_twins, join, renumbered

# Above this, two pictures are one even if they belong to a crowd.
SAME = 0.97
# A group may hold this share of its class, within these bounds.
LARGEST_SHARE, LARGEST_BOUNDS = 0.1, (12, 400)

Views = Callable[[np.ndarray], list[np.ndarray]]


def largest_groups(class_sizes: np.ndarray) -> np.ndarray:
    """For each image, how large its group may grow, given the size of its class."""
    return np.clip(LARGEST_SHARE * class_sizes, *LARGEST_BOUNDS)


def _without_background(signatures: np.ndarray, views: Views) -> np.ndarray:
    """Takes out what a crowd's members share, in any of its `views`."""
    scaled = flips.unit(signatures)
    basis = np.array([view.ravel() for view in views(np.median(scaled, axis=0))], np.float32)
    flat = scaled.reshape(len(scaled), -1)
    return (flat - (flat @ np.linalg.pinv(basis, 1e-3)) @ basis).reshape(scaled.shape)


def _search_crowds_again(
    search: Callable[[np.ndarray], Pairs],
    views: Views,
    signatures: np.ndarray,
    owners: np.ndarray,
    largest: np.ndarray,
) -> tuple[Pairs, Int[np.ndarray, " signatures"]]:
    """What `search` finds, and each signature's crowd: a chain of look-alikes too long for a group.

    Frames of a fixed sensor all look alike, so a crowd is searched again without its background.
    Those pairs have 1 added to their likeness, to outrank any that the background may have made.
    """
    pairs = search(signatures)
    first, second = pairs[:, :2].T.astype(int)
    graph = sparse.coo_array((pairs[:, 2], (first, second)), (len(owners),) * 2)
    chains = sparse.csgraph.connected_components(graph, directed=False)[1]
    crowds, again = np.full(len(owners), -1), []
    for chain in np.flatnonzero(np.bincount(chains) > LARGEST_BOUNDS[0]):
        members = np.flatnonzero(chains == chain)
        if len(set(owners[members])) > largest[owners[members]].max():
            crowds[members] = chain
            found = search(_without_background(signatures[members], views))
            again.append(np.column_stack([members[found[:, :2].astype(int)], 1 + found[:, 2]]))
    return np.vstack([pairs[(crowds[first] < 0) | (pairs[:, 2] > SAME)], *again]), crowds


def _flipped_twins(pairs: Pairs, ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    twins = as_twins(pairs[:, :2].astype(int), pairs[:, 2], Kind.COPY, Bond.CAPPED)
    return renumbered(twins, ones, others)


def _turned_twins(rings: np.ndarray, largest: np.ndarray) -> np.ndarray:
    def views(background: np.ndarray) -> list[np.ndarray]:
        return [background, turns.mirrored(background)]

    images = np.arange(len(rings))
    pairs, crowds = _search_crowds_again(turns.alike_pairs, views, rings, images, largest)
    # A fixed sensor's frames may differ only outside the disc, so equal discs prove nothing there.
    again = pairs[:, 2] > 1 + turns.FAINTLY_ALIKE
    kept = again | (crowds[pairs[:, 0].astype(int)] < 0)
    pairs, likeness = pairs[kept], (pairs[:, 2] - again)[kept]
    bonds = np.where(likeness > turns.ALIKE, Bond.CAPPED, Bond.NONE)
    return as_twins(pairs[:, :2].astype(int), 1 + likeness, Kind.TURNED, bonds)


def group_copies(
    signatures: np.ndarray,
    owners: np.ndarray,
    class_sizes: np.ndarray,
    rings: np.ndarray | None = None,
    search: Callable[[np.ndarray], Pairs] = flips.alike_pairs,
) -> Grouping:
    """Groups images with their copies, the most alike first, short of any group too large to split.

    Args:
        signatures: from `flips.signature`, of the images and of their boxes.
        owners: the image that each signature is of.
        class_sizes: for each image, the number in its class.
        rings: from `turns.signature`, one for each image. Without them no turned copy is sought.
        search: what finds the pairs among `signatures`.
    """
    largest = largest_groups(class_sizes)
    pairs, crowds = _search_crowds_again(search, flips.views, signatures, owners, largest)
    twins = _flipped_twins(pairs, owners, owners)
    if rings is not None:
        twins = np.concatenate([twins, _turned_twins(rings, largest)])
    twins = twins[twins["one"] != twins["other"]]
    return Grouping(join(twins, largest), twins, crowds)


def twins_in_crowds(
    signatures: np.ndarray, owners: np.ndarray, crowds: np.ndarray, sides: list[np.ndarray]
) -> list[np.ndarray]:
    """Twins with an image on each side, which in a crowd the closer ones on its own side hide."""
    twins = []
    for crowd in np.unique(crowds[crowds >= 0]):
        members = owners[crowds == crowd]
        ours, theirs = (np.isin(members, side) for side in sides)
        if ours.any() and theirs.any():
            plain = _without_background(signatures[crowds == crowd], flips.views)
            pairs = flips.alike_pairs(plain[ours], plain[theirs])
            twins.append(_flipped_twins(pairs, members[ours], members[theirs]))
    return twins
