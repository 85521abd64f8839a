"""The views of a training scene: windows on a mosaic of its own flipped copies.

A tile of a survey holds its targets anywhere, cuts some off, and has seams in it, while a dataset's
scenes are mostly framed on one target. No view depends on a seed or on another scene, so a frozen
backbone's maps of them serve every fold and repeat.
"""

import itertools
import zlib
from typing import NamedTuple

import numpy as np
from PIL import Image

from uatr_jax.detection.examples import Targets
from uatr_jax.detection.search import Scene
from uatr_jax.detection.settings import ViewSettings

# The most that a view is stretched, and that a neighbouring copy's gain differs.
STRETCH, GAIN = 1.25, 1.8
# Where each copy's corner lies, in scenes. The scene itself is in the middle.
CORNERS = np.array(list(itertools.product((-1, 0, 1), repeat=2)))[:, ::-1]


class Copy(NamedTuple):
    mirrored: np.ndarray
    """Whether x runs back, and whether y does."""
    transposed: bool
    gain: float

    def of_band(self, band: np.ndarray) -> np.ndarray:
        turned = band.T if self.transposed else band
        across, down = np.where(self.mirrored, -1, 1)
        return np.minimum(turned[::down, ::across] * np.float32(self.gain), 1)

    def of_boxes(self, boxes: np.ndarray) -> np.ndarray:
        turned = boxes[:, [1, 0, 3, 2]] if self.transposed else boxes
        return np.where(np.tile(self.mirrored, 2), 1 - turned[:, [2, 3, 0, 1]], turned)


class View(NamedTuple):
    copies: list[Copy]
    """One for each of `CORNERS`."""
    window: np.ndarray

    @classmethod
    def draw(cls, name: str, number: int, settings: ViewSettings, is_square: bool) -> "View":
        """View `number` of the scene called `name`. Odd ones stay near its own framing."""
        rng = np.random.default_rng([zlib.crc32(name.encode()), number])
        may_mirror = [settings.flip != "none", settings.flip in ("both", "all")]
        may_transpose = settings.flip == "all" and is_square
        copies = [
            Copy(
                (rng.random(2) < 0.5) & may_mirror,
                rng.random() < 0.5 and may_transpose,
                GAIN ** rng.uniform(-1, 1) if corner.any() else 1.0,
            )
            for corner in CORNERS
        ]
        if number % 2:
            side = settings.zoom ** rng.uniform(-0.5, 0) * STRETCH ** rng.uniform(-0.5, 0.5, 2)
            side = np.minimum(side, 1)
            centre = 0.5 + (1 - side) * rng.uniform(-0.5, 0.5, 2)
        else:
            side = settings.zoom ** rng.uniform(-0.25, 1) * STRETCH ** rng.uniform(-0.5, 0.5, 2)
            centre = rng.uniform(0, 1, 2)
        return cls(copies, np.hstack([centre - side / 2, centre + side / 2]).clip(-1, 2))

    def _of_band(self, band: np.ndarray) -> np.ndarray:
        height, width = band.shape
        copies = [copy.of_band(band) for copy in self.copies]
        mosaic = Image.fromarray(np.block([copies[:3], copies[3:6], copies[6:]]))
        left, top, right, bottom = (self.window + 1) * [width, height, width, height]
        box = left, top, right, bottom
        return np.asarray(mosaic.resize((width, height), Image.Resampling.BILINEAR, box))

    def of_scene(self, scene: Scene) -> Scene:
        bands = np.ascontiguousarray(scene.transpose(2, 0, 1))
        if (bands == bands[0]).all():  # Grey.
            return np.dstack([self._of_band(bands[0])] * 3)
        return np.dstack([self._of_band(band) for band in bands])

    def of_targets(self, targets: Targets) -> Targets:
        def everywhere(boxes: np.ndarray) -> np.ndarray:
            placed = zip(self.copies, np.tile(CORNERS, 2), strict=True)
            return np.vstack([copy.of_boxes(boxes) + corner for copy, corner in placed])

        classes = np.tile(targets.classes, len(CORNERS))
        mosaic = Targets(everywhere(targets.boxes), classes, everywhere(targets.unsure))
        return mosaic.seen_in(self.window)
