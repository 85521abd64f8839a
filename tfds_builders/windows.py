"""Where the clips of one recording lie, given its labelled stretches.

Times are whole milliseconds until the end, so that the clips do not depend on a sample rate.
"""

import collections
import dataclasses
import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tfds_builders.catalog import Span
from uatr_jax.io.tables import label_cell, label_names


class Place(NamedTuple):
    """One clip of a recording."""

    start_s: float
    label: str
    length_s: float | None = None
    """If less than a clip, the sound that is taken, and then repeated to fill one."""
    focus_s: float | None = None
    """The middle of the short selection that it was placed around."""


@dataclasses.dataclass
class _Selection:
    """Of one class. Its `core` is what is left once shared boundaries are settled."""

    start: int
    end: int
    name: str
    core: list[int]
    has_clip: bool = False


class _Stretch(NamedTuple):
    """A time during which the same classes are present."""

    start: int
    end: int
    names: frozenset[str]
    selections: list[_Selection]


def _bounds(span: Span, clip: int) -> tuple[int, int]:
    """Rounding both ends must not cost a span of exactly one clip its clip."""
    start = round(1000 * span.start_s)
    length = clip if span.end_s is None else round(1000 * (span.end_s - span.start_s))
    return start, start + max(length, 1)


def _selections(spans: Sequence[Span], clip: int, total: int) -> list[_Selection]:
    """In the order of their starts."""
    bounded = ((*_bounds(span, clip), span.label) for span in spans)
    named = {
        (min(start, total - 1), min(end, total), name)
        for start, end, label in bounded
        for name in label_names(label)
    }
    return [_Selection(start, end, name, [start, end]) for start, end, name in sorted(named)]


Slack = Callable[[int], float]
"""Given the shorter one's length, the overlap below which two selections only share a boundary."""


def _settle_boundaries(selections: Sequence[_Selection], slack: Slack) -> None:
    """Where one class runs slightly into the next, the two meet in the middle."""
    # Of each class, only the one that reaches furthest matters to those that follow.
    furthest: dict[str, _Selection] = {}
    for _, together in itertools.groupby(selections, lambda one: one.start):
        starting = list(together)
        for later, earlier in itertools.product(starting, furthest.values()):
            shorter = min(earlier.end - earlier.start, later.end - later.start)
            is_staggered = earlier.name != later.name and later.start < earlier.end < later.end
            if is_staggered and earlier.end - later.start < slack(shorter):
                middle = (later.start + earlier.end) // 2
                earlier.core[1] = min(earlier.core[1], middle)
                later.core[0] = max(later.core[0], middle)
        for one in starting:
            if one.end > furthest.setdefault(one.name, one).end:
                furthest[one.name] = one


def _merged(selections: Sequence[_Selection]) -> list[_Selection]:
    """Those of one class that overlap or touch become one."""
    by_name = collections.defaultdict[str, list[_Selection]](list)
    for one in sorted(selections, key=lambda one: one.core[0]):
        own = by_name[one.name]
        if own and one.core[0] <= own[-1].core[1]:
            own[-1].end = max(own[-1].end, one.end)
            own[-1].core[1] = max(own[-1].core[1], one.core[1])
        elif one.core[0] < one.core[1]:
            own.append(one)
    return [one for own in by_name.values() for one in own]


def _stretches(selections: Sequence[_Selection], ambient: str) -> list[_Stretch]:
    """In order, without the times at which nothing is selected."""
    starting = collections.defaultdict(list)
    for one in selections:
        starting[one.core[0]].append(one)
    stretches, present = [], list[_Selection]()
    for start, end in itertools.pairwise(sorted({t for one in selections for t in one.core})):
        present = [one for one in present if one.core[1] > start] + starting.get(start, [])
        if heard := [one for one in present if one.name != ambient] or present:
            stretches.append(_Stretch(start, end, frozenset(one.name for one in heard), heard))
    return stretches


def _room(stretches: Sequence[_Stretch], index: int, clip: int, total: int) -> tuple[int, int]:
    """How far a clip may reach from a stretch before it meets another class, or the file's end."""
    own = stretches[index]
    low, high = max(own.end - clip, 0), min(own.start + clip, total)
    for before in range(index - 1, -1, -1):
        if stretches[before].end <= low or not stretches[before].names <= own.names:
            low = max(low, stretches[before].end)
            break
    for after in range(index + 1, len(stretches)):
        if stretches[after].start >= high or not stretches[after].names <= own.names:
            high = min(high, stretches[after].start)
            break
    if high - low < clip:  # What a selection gave up at a boundary is still its own.
        low = min(low, max(own.end - clip, *(one.start for one in own.selections)))
        high = max(high, min(own.start + clip, *(one.end for one in own.selections)))
    return low, high


def _around_short(
    stretches: Sequence[_Stretch], clip: int, total: int, seed: str
) -> Iterator[Place]:
    """A clip for each selection that has none yet, unless an earlier one holds it whole."""
    reached: dict[frozenset[str], int] = {}
    # A clip with more classes serves more selections.
    for index in sorted(range(len(stretches)), key=lambda at: -len(stretches[at].names)):
        start, end, names, selections = stretches[index]
        if not all(one.has_clip for one in selections) and end > reached.get(names, 0):
            low, high = _room(stretches, index, clip, total)
            length = min(high - low, clip)
            first = random.Random(f"{seed} {start}").randint(low, high - length)
            reached[names] = first + length
            length_s = length / 1000 if length < clip else None
            yield Place(first / 1000, label_cell(names), length_s, (start + end) / 2000)
        for one in selections:
            one.has_clip = True


def _milliseconds(seconds: float, rounding: Callable[[float], int]) -> int:
    return rounding(round(1000 * seconds, 3))


def selected(
    spans: Sequence[Span], seconds: float, clip_s: float, slack: Slack, seed: str, ambient: str = ""
) -> list[Place]:
    """The clips of a recording's labelled spans, in order. Each has every class that it holds.

    Args:
        spans: in any order. Those without a label count for nothing.
        seconds: the length of the recording.
        clip_s: the length of a clip.
        slack: which overlaps are only boundaries.
        seed: decides where a short selection lies in its clip.
        ambient: a class that is present only while no other is.
    """
    clip, total = round(1000 * clip_s), _milliseconds(seconds, math.floor)
    selections = _selections([span for span in spans if span.end_s is not None], clip, total)
    _settle_boundaries(selections, slack)
    stretches = _stretches(_merged(selections), ambient)
    places = []
    for start, end, names, own in stretches:
        if starts := range(start, end - clip + 1, clip):
            places += [Place(first / 1000, label_cell(names)) for first in starts]
            for one in own:
                one.has_clip = True
    places += _around_short(stretches, clip, total, seed)
    return in_order([*places, *_listed_clips(spans, clip, total)])


def _listed_clips(spans: Sequence[Span], clip: int, total: int) -> Iterator[Place]:
    """A start without an end is one clip, which is moved back if the file ends too soon."""
    listed = collections.defaultdict[int, list[str]](list)
    for span in spans:
        if span.end_s is None and span.label:
            listed[max(min(_bounds(span, clip)[0], total - clip), 0)] += label_names(span.label)
    for start, names in listed.items():
        yield Place(start / 1000, label_cell(names), total / 1000 if total < clip else None)


def in_order(places: Sequence[Place]) -> list[Place]:
    """A split knows a clip by its start, so only the first of those that share one is kept."""
    first = {round(place.start_s, 3): place for place in reversed(places)}
    return [first[start] for start in sorted(first)]


def unselected(spans: Sequence[Span], seconds: float, clip_s: float) -> list[range]:
    """The starts, in milliseconds, of the back-to-back clips that touch no span at all."""
    clip, total = round(1000 * clip_s), _milliseconds(seconds, math.floor)

    def taken(span: Span) -> tuple[int, int]:
        end_s = span.start_s + clip_s if span.end_s is None else span.end_s
        margin = clip // 2 if end_s == span.start_s else 0  # A point marks a sound of some length.
        start, end = _milliseconds(span.start_s, math.floor), _milliseconds(end_s, math.ceil)
        return start - margin, end + margin

    gaps, free = [], 0
    for start, end in [*sorted(map(taken, spans)), (total, total)]:
        gaps.append(range(free, min(start, total) - clip + 1, clip))
        free = max(free, end)
    return list(filter(None, gaps))
