"""Straight seams that run through a whole image: where channels, passes or gains were joined.

No tile lies across one. A seam looks like a target to the PSO detector, and the livelier seabed on
its one side drowns a faint target on its other for either detector.
"""

import itertools

import numpy as np
from scipy import ndimage

from uatr_jax.detection.scale import NO_SEAMS, Seams, Sides
from uatr_jax.io import images

BLOCK = 512
# In pixels. Along a shorter line, speckle alone can look like a seam.
SHORTEST_SEAM = 100
# A line is judged in stretches, and a seam shows at least faintly in most of them.
STRETCHES, LEAST_STRETCHES, FAINT_STEP = 8, 6, 1.1
# Pixels differ this many times more across a seam than across any line beside it.
LEAST_STEP = 1.2
# Those lines reach beyond JPEG's blocks, whose borders are faint seams themselves.
BESIDE = np.arange(-9, 10) != 0
# No piece is narrower than this share of a scene, so a line within a scene does not cut it.
LEAST_PIECE = 0.7
# More lines than these are the borders of enlarged pixels.
MOST_LINES_A_PIECE = 4


def _steps(picture: images.Picture) -> list[np.ndarray]:
    """How much each column differs from the one before it, in each stretch; and each row."""
    width, height = picture.size
    columns, rows = (np.zeros((STRETCHES, side), np.float32) for side in picture.size)
    for top, left in itertools.product(range(0, height - 1, BLOCK), range(0, width - 1, BLOCK)):
        right, bottom = min(left + BLOCK + 1, width), min(top + BLOCK + 1, height)
        grey = np.asarray(picture.grey((left, top, right, bottom)))
        columns[:, left + 1 : right] += _by_stretch(grey, top, height)
        rows[:, top + 1 : bottom] += _by_stretch(grey.T, left, width)
    return [columns, rows]


def _by_stretch(grey: np.ndarray, top: int, height: int) -> np.ndarray:
    """Of a block that begins at row `top`. The root keeps a few bright pixels from deciding."""
    stretches = (top + np.arange(1, len(grey))) * STRETCHES // height
    is_in = (stretches == np.arange(STRETCHES)[:, None]).astype(np.float32)
    return is_in @ np.sqrt(np.abs(np.diff(grey[1:], axis=1)))


def _prominence(by_stretch: np.ndarray) -> np.ndarray:
    """How far each line stands out. It is 0 if, like a target's straight side, it is too short."""
    steps = by_stretch.sum(0) ** 2
    beside = ndimage.maximum_filter(steps, footprint=BESIDE)
    shows = by_stretch > FAINT_STEP * ndimage.median_filter(by_stretch, footprint=BESIDE[None])
    return steps / (beside + 0.1 * np.median(steps) + 1e-6) * (shows.sum(0) >= LEAST_STRETCHES)


def _strongest(steps: np.ndarray, least_gap: float) -> list[int]:
    ratios = _prominence(steps)
    candidates = np.argsort(-ratios)[: (ratios >= LEAST_STEP).sum()]
    if len(candidates) > MOST_LINES_A_PIECE * len(ratios) / least_gap:
        return []
    is_open, chosen, gap = np.ones(len(ratios), bool), [], round(least_gap)
    is_open[:gap] = is_open[len(ratios) - gap + 1 :] = False
    for place in candidates:
        if is_open[place]:
            chosen.append(int(place))
            is_open[max(place - gap + 1, 0) : place + gap] = False
    return sorted(chosen)


def find_seams(picture: images.Picture, tile: Sides) -> Seams:
    if min(picture.size) < SHORTEST_SEAM:
        return NO_SEAMS
    columns, rows = map(_strongest, _steps(picture), LEAST_PIECE * tile)
    return columns, rows
