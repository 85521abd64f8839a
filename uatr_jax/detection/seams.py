"""Straight seams that run through a whole image: where channels, passes or gains were joined."""

import itertools

import numpy as np
from scipy import ndimage

from uatr_jax.detection.scale import Seams, Sides
from uatr_jax.io import images

BLOCK = 512
# Pixels differ this many times more across a seam than across any line beside it.
LEAST_STEP = 1.2
# Those lines reach beyond JPEG's blocks, whose borders are faint seams themselves.
BESIDE = np.arange(-9, 10) != 0
# No piece is narrower than this share of a scene, so a line within a scene does not cut it.
LEAST_PIECE = 0.7
# More lines than these are the borders of enlarged pixels.
MOST_LINES_A_PIECE = 4


def _steps(picture: images.Picture) -> list[np.ndarray]:
    """How much each column differs from the one before it, and each row."""
    width, height = picture.size
    columns, rows = np.zeros(width), np.zeros(height)
    for top, left in itertools.product(range(0, height - 1, BLOCK), range(0, width - 1, BLOCK)):
        right, bottom = min(left + BLOCK + 1, width), min(top + BLOCK + 1, height)
        levels = picture.levels((bottom - top, right - left), (left, top, right, bottom))
        grey = levels @ np.ones(3, np.float32)
        # The root favours a step that runs all the way over one that is bright in places.
        columns[left + 1 : right] += np.sqrt(np.abs(np.diff(grey[1:], axis=1))).sum(0)
        rows[top + 1 : bottom] += np.sqrt(np.abs(np.diff(grey[:, 1:], axis=0))).sum(1)
    return [columns**2, rows**2]


def _strongest(steps: np.ndarray, least_gap: float) -> list[int]:
    ratios = steps / (
        ndimage.maximum_filter(steps, footprint=BESIDE) + 0.1 * np.median(steps) + 1e-6
    )
    candidates = np.argsort(-ratios)[: (ratios >= LEAST_STEP).sum()]
    if len(candidates) > MOST_LINES_A_PIECE * len(steps) / least_gap:
        return []
    is_open, chosen, gap = np.ones(len(steps), bool), [], round(least_gap)
    is_open[:gap] = is_open[len(steps) - gap + 1 :] = False
    for place in candidates:
        if is_open[place]:
            chosen.append(int(place))
            is_open[max(place - gap + 1, 0) : place + gap] = False
    return sorted(chosen)


def find_seams(picture: images.Picture, tile: Sides) -> Seams:
    columns, rows = map(_strongest, _steps(picture), LEAST_PIECE * tile)
    return columns, rows
