"""Joins named groups of images by their twins, short of any group too large to split."""

from collections.abc import Hashable, Sequence

import numpy as np
from jaxtyping import Int

from uatr_jax.duplicates.copies import SAME, largest_groups
from uatr_jax.duplicates.twins import Bond, Kind, as_twins, join


def join_named(
    twins: np.ndarray, names: Sequence[Hashable], class_sizes: np.ndarray
) -> Int[np.ndarray, " images"]:
    """The first image of each image's group, with whole named groups counting towards the cap.

    Side-scan tiles that show the edge of the water column all look alike, and a few of them would
    chain most of a survey's passes into one group. Plain copies join their groups at any size.
    """
    firsts: dict[Hashable, int] = {}
    fellows = np.array([(firsts.setdefault(name, at), at) for at, name in enumerate(names)])
    # Turned twins, and those found in a crowd, have 1 added to their correlation.
    correlations = twins["likeness"] - (twins["likeness"] > 1.5)
    twins = twins.copy()
    twins["bond"][correlations > SAME] = Bond.FIRM
    links = np.concatenate([as_twins(fellows, 1, Kind.COPY, Bond.FIRM), twins])
    return join(links, largest_groups(class_sizes))
