"""Deals whole groups into parts so that every class is shared out in the wanted proportions.

scikit-learn's `StratifiedGroupKFold` has no unequal parts, can leave a part without a class, and
gives much the same split for every seed.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

Counts = Int[np.ndarray, "groups classes"]

ATTEMPTS = 20
# A draw stands once no class's share of a part is further than this from the wanted share.
CLOSE_ENOUGH = 0.03


def _draw(
    counts: Counts, shares: Float[np.ndarray, " parts"], rng: np.random.Generator
) -> tuple[Int[np.ndarray, " groups"], Int[np.ndarray, "parts classes"]]:
    """Gives each group, in a random order, to the part that is furthest behind on its classes."""
    wanted = np.maximum(shares[:, None] * counts.sum(0), 1e-9)
    held = np.zeros(wanted.shape, int)
    groups_left = (counts > 0).sum(0)
    parts = np.empty(len(counts), int)
    for group in rng.permutation(len(counts)):
        classes = np.flatnonzero(counts[group])
        sizes, so_far = counts[group, classes], held[:, classes]
        cost = (sizes * (2 * so_far + sizes) / wanted[:, classes]).sum(1)
        # The last groups of a class are kept for the parts that still lack it.
        lacking = so_far == 0
        urgent = (lacking & (lacking.sum(0) >= groups_left[classes])).sum(1)
        parts[group] = np.lexsort((rng.random(len(shares)), cost, -urgent))[0]
        held[parts[group], classes] += sizes
        groups_left[classes] -= 1
    return parts, held


def deal(
    counts: Counts, shares: Sequence[float], rng: np.random.Generator
) -> Int[np.ndarray, " groups"]:
    """Each group's part. Only sizes guide the choice among draws, never the sound or a score."""
    wanted = np.array(shares) / sum(shares)
    draws = []
    for _ in range(ATTEMPTS):
        parts, held = _draw(counts, wanted, rng)
        gaps = np.abs(held / np.maximum(counts.sum(0), 1) - wanted[:, None])
        draws.append(((held == 0).sum(), np.square(gaps).sum(), parts))
        # With many groups every draw is as good as the next.
        if held.all() and (gaps.max() <= CLOSE_ENOUGH or len(counts) > 5000):
            return parts
    return min(draws, key=lambda draw: draw[:2])[2]
