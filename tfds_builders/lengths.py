"""Gives every class the same share of repeated clips, of the same lengths.

A sound that is shorter than a clip is repeated to fill one, and a network can hear that. If short
files were commoner in one class, it could tell the class from the repetition alone.
"""

import collections
import math
import random
from collections.abc import Mapping

import numpy as np

from tfds_builders.windows import Place, in_order
from uatr_jax.io.tables import label_names

# One short file of a rare mixture of classes must not have every clip in the dataset cut.
FEWEST_OF_A_MIXTURE = 10
_RARE_MIXTURES = ""


def _length(place: Place) -> float:
    return place.length_s or math.inf


def _cut(place: Place, length_s: float, clip_s: float) -> Place:
    """Keeps the start of the clip, or else the selection that it was placed around."""
    if length_s >= _length(place):
        return place
    spare_s = (place.length_s or clip_s) - length_s
    wanted_s = place.focus_s - length_s / 2 - place.start_s if place.focus_s else 0
    skipped_s = math.floor(1000 * min(max(wanted_s, 0), spare_s)) / 1000
    start_s = round(place.start_s + skipped_s, 3) if skipped_s else place.start_s
    return place._replace(start_s=start_s, length_s=length_s)


def equalised(
    places: Mapping[str, list[Place]], clip_s: float, multi_label: bool
) -> dict[str, list[Place]]:
    """Cuts as little as gives all labels one distribution of lengths.

    Each label's clips are ranked by length, and each clip is cut to the least that any label has at
    that quantile. `places` holds the clips of each file.
    """
    sizes = collections.Counter(place.label for own in places.values() for place in own)
    ranked = collections.defaultdict[str, list[tuple[float, float, str, int]]](list)
    for source, own in places.items():
        draw = random.Random(source)
        for index, place in enumerate(own):
            is_mixture = multi_label and len(label_names(place.label)) > 1
            is_rare = is_mixture and sizes[place.label] < FEWEST_OF_A_MIXTURE
            clip = _length(place), draw.random(), source, index
            ranked[_RARE_MIXTURES if is_rare else place.label].append(clip)
    distributions = [
        np.sort([clip[0] for clip in clips])
        for label, clips in ranked.items()
        if label != _RARE_MIXTURES or len(clips) >= FEWEST_OF_A_MIXTURE
    ]
    cut = {source: list(own) for source, own in places.items()}
    for clips in ranked.values():
        quantiles = (np.arange(len(clips)) + 0.5) / len(clips)
        least = np.full(len(clips), math.inf)
        for lengths in distributions:
            least = np.minimum(least, lengths[(quantiles * len(lengths)).astype(int)])
        for (*_, source, index), length_s in zip(sorted(clips), least.tolist(), strict=True):
            cut[source][index] = _cut(cut[source][index], length_s, clip_s)
    return {source: in_order(own) for source, own in cut.items()}
