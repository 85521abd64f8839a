"""What stands in for the `scale.npz` of a detector that kept no record of its scenes' sizes."""

import collections

import numpy as np

from uatr_jax.confidence import novelty
from uatr_jax.runs.migration.confidence import boundless
from uatr_jax.runs.naming import flatten
from uatr_jax.runs.reading import Arrays, Rows

# The sizes are known only from below, so only a far larger image than any of them is cut up.
MARGIN = 2.5
OVERLAP = 2 / 3


def estimated(candidates: Rows, input_size: list[int]) -> Arrays:
    """From how far the candidates in its test images reached. No texture is strange to it."""
    corners = collections.defaultdict(list)
    for row in candidates:
        corners[row["source"]].append([float(row["xmax"]), float(row["ymax"])])
    reaches = np.array([np.max(own, axis=0) for own in corners.values()] or [input_size[::-1]])
    tile, largest = np.maximum(np.percentile(reaches, [75, 100], axis=0).round(), 32)
    scale = {
        "tile": tile,
        "smallest": reaches.min(0),
        "usual": MARGIN * largest,
        "largest": np.sort(largest),
        "overlap": np.array(OVERLAP),
    }
    width = novelty.texture(np.zeros((1, 16, 16, 1))).shape[1]
    return flatten({"scale": scale, "textures": boundless(width)._asdict()})
