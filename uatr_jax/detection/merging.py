"""One list of boxes for an image, from those of its overlapping windows."""

from collections.abc import Iterable

from uatr_jax.detection.boxes import Found, placed_in
from uatr_jax.detection.scale import Windows

# Two boxes are of one target if they overlap so much, or if so much of one lies in the other.
SAME_OVERLAP, SAME_INSIDE = 0.4, 0.7


def merge(windows: Windows, by_window: Iterable[Found], size: tuple[int, int]) -> Found:
    parts = []
    for index, found in enumerate(by_window):
        boxes = placed_in(windows.boxes[index], found.boxes)
        own = found._replace(boxes=boxes.clip(0, size * 2))
        parts.append(own.take(windows.answers_for(index, boxes)))
    return Found.joined(parts).best_first()
