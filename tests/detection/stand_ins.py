"""Detectors whose answers are known, for testing what is built around one."""

import dataclasses

import numpy as np
from scipy import ndimage

from uatr_jax.confidence.novelty import Neighbourhood
from uatr_jax.detection.boxes import Found
from uatr_jax.detection.scale import Scale
from uatr_jax.detection.search import Searcher

SIDE = 64


@dataclasses.dataclass
class Scripted:
    answers: list

    def __call__(self, scenes):
        return (answer for _, answer in zip(scenes, self.answers, strict=True))


@dataclasses.dataclass
class BrightPatches:
    """Boxes every white patch, or what a scene shows of it."""

    scenes_seen: int = 0

    def __call__(self, scenes):
        for scene in scenes:
            self.scenes_seen += 1
            patches = ndimage.find_objects(ndimage.label(scene[..., 0] > 0.75)[0])
            boxes = np.reshape([(x.start, y.start, x.stop, y.stop) for y, x in patches], (-1, 4))
            yield Found(boxes / SIDE, np.full(len(boxes), 0.9), np.zeros(len(boxes), int))


def scale_of(side=SIDE, overlap=0.25):
    return Scale(*np.full((4, 2), float(side)), overlap)


def searcher_of(detector, scale=None, tile="auto", classes=None):
    anything = Neighbourhood(np.zeros(10), np.ones(10), np.zeros((1, 10)), np.array(np.inf))
    return Searcher(detector, (SIDE, SIDE), scale or scale_of(), anything, tile, classes)
