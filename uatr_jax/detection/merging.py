"""One list of boxes for an image, from those of its overlapping windows."""

from collections.abc import Iterable

import numpy as np
from scipy.spatial import KDTree

from uatr_jax.detection.boxes import Found, centres, overlap, placed_in, share_inside, sides
from uatr_jax.detection.scale import Windows

# Two windows' boxes are of one target if they overlap so much, or so much of one lies in the other.
SAME_OVERLAP, SAME_INSIDE = 0.4, 0.7
# A box that ends this near to its window's edge, as a share of the window, may go on beyond it.
EDGE = 0.03


def _clipped(boxes: np.ndarray, windows: np.ndarray) -> np.ndarray:
    return boxes.clip(np.tile(windows[..., :2], 2), np.tile(windows[..., 2:], 2))


def _are_same(
    box: np.ndarray, window: np.ndarray, others: np.ndarray, theirs: np.ndarray
) -> np.ndarray:
    """Pieces of a long target agree only in the part of the image that both windows show."""
    nested = np.maximum(share_inside(box, others), share_inside(others, box))
    agreement = overlap(_clipped(box, theirs), _clipped(others, window))
    return (nested >= SAME_INSIDE) | (agreement >= SAME_OVERLAP)


def _one_each(found: Found, windows: np.ndarray, is_cut: np.ndarray) -> Found:
    """The best box of each target, which takes its cut edges from the boxes that go further."""
    boxes, is_free, kept = found.boxes.copy(), np.ones(len(found.boxes), bool), []
    tree, reach = KDTree(centres(found.boxes)), sides(found.boxes).max()
    outward = np.array([-1, -1, 1, 1])
    for best in range(len(boxes)):
        if not is_free[best]:
            continue
        kept.append(best)
        is_free[best], pieces = False, [best]
        for piece in pieces:  # It grows as the target is followed from window to window.
            near = np.array(tree.query_ball_point(centres(found.boxes[piece]), reach, np.inf))
            near = near[is_free[near] & (windows[near] != windows[piece]).any(1)]
            near = near[_are_same(found.boxes[piece], windows[piece], boxes[near], windows[near])]
            is_free[near] = False
            for other in near:
                further = is_cut[best] & (outward * boxes[other] > outward * boxes[best])
                if further.any():
                    boxes[best, further] = boxes[other, further]
                    is_cut[best, further] = is_cut[other, further]
                    pieces.append(other)
    return found._replace(boxes=boxes).take(np.array(kept))


def merge(windows: Windows, by_window: Iterable[Found], size: tuple[int, int]) -> Found:
    """In the pixels of an image of this width and height, best first."""
    parts, places, cuts = [], [], []
    for index, (window, found) in enumerate(zip(windows.boxes, by_window, strict=True)):
        found = found.take(windows.answers_for(index, placed_in(window, found.boxes)))
        parts.append(found._replace(boxes=placed_in(window, found.boxes).clip(0, size * 2)))
        places += [index] * len(found.boxes)
        is_inner = np.append(window[:2] > 0, window[2:] < size)
        cuts += list((np.abs(found.boxes - [0, 0, 1, 1]) < EDGE) & is_inner)
    every = Found.joined(parts)
    if len(set(places)) < 2:
        return every
    order = np.argsort(-every.scores, kind="stable")
    return _one_each(every.take(order), windows.boxes[places][order], np.array(cuts)[order])
