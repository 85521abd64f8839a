"""A picture of what a model found in one image, at the image's own size."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int
from PIL import Image, ImageDraw, ImageFont

from uatr_jax.io import png, rasters
from uatr_jax.io.images import Picture, whole_pixels
from uatr_jax.io.rasters import Region

Regions = Int[np.ndarray, "n 4"]

COLOUR = "lime"
# Outlines are one unit wide, and a unit is a pixel for every so many of the image's side.
_PIXELS_PER_UNIT = 400
# A box's caption is read close up, however large the image. A classifier's is read from afar.
_LARGEST_UNIT, _LARGEST_CLASSIFIER_UNIT = 2, 64
# How far a caption may stand from its box, in lines of text. A thin line then joins them.
_DISTANCES = (0, 1, 2, 4)


def _overlap(regions: np.ndarray, others: np.ndarray) -> Any:
    return ((regions[..., :2] < others[..., 2:]) & (others[..., :2] < regions[..., 2:])).all(-1)


def _contain(regions: np.ndarray, others: np.ndarray) -> Any:
    return ((regions[..., :2] <= others[..., :2]) & (others[..., 2:] <= regions[..., 2:])).all(-1)


def _grown(regions: np.ndarray, margin: int) -> np.ndarray:
    return regions + margin * np.array([-1, -1, 1, 1])


def _font(unit: int) -> Any:
    return ImageFont.load_default(8 * unit + 3)


def _write(pen: ImageDraw.ImageDraw, corner: Sequence[int], text: str, font: Any) -> None:
    pen.text((corner[0], corner[1]), text, COLOUR, font, stroke_width=1, stroke_fill="black")


class _Caption:
    def __init__(self, text: str, font: Any) -> None:
        self._text, self._font = " ".join(text.split()), font
        left, top, right, bottom = font.getbbox(self._text, stroke_width=1)
        # A pixel of air on every side.
        self._origin, self.size = (1 - left, 1 - top), (right - left + 2, bottom - top + 2)

    def write(self, pen: ImageDraw.ImageDraw, left: int, top: int) -> None:
        _write(pen, (left + self._origin[0], top + self._origin[1]), self._text, self._font)


def _place_beside(
    frame: np.ndarray, size: tuple[int, int], canvas: tuple[int, int], taken: Regions
) -> np.ndarray | None:
    """The nearest place for a caption of `size` that is on the canvas and clear of `taken`."""
    (width, height), corners = size, []
    for distance in _DISTANCES:
        left, top, right, bottom = _grown(frame, distance * height)
        across, down = (frame[0], frame[2] - width), (frame[1], frame[3] - height)
        corners += [(x, y) for y in (top - height, bottom) for x in across]
        corners += [(x, y) for x in (right, left - width) for y in down]
    on_canvas = np.clip(corners, 0, np.maximum(np.subtract(canvas, size), 0))
    places = np.hstack([on_canvas, on_canvas + size])
    near = taken[_overlap(taken, _grown(frame, width + (_DISTANCES[-1] + 1) * height))]
    is_free = ~_overlap(places[:, None], near).any(1) & _contain(np.array([0, 0, *canvas]), places)
    return places[is_free.argmax()] if is_free.any() else None


class _Marks:
    """The outline and caption of each box. Captions that find no room go under the image."""

    def __init__(self, size: tuple[int, int], boxes: np.ndarray, texts: Sequence[str]) -> None:
        self._unit = min(min(size) // _PIXELS_PER_UNIT + 1, _LARGEST_UNIT)
        self._boxes = np.array([whole_pixels(box) for box in boxes.tolist()], int).reshape(-1, 4)
        self._frames, font = _grown(self._boxes, self._unit + 1), _font(self._unit)
        self._captions = [_Caption(text, font) for text in texts]
        taken = np.vstack([self._frames, np.zeros_like(self._frames)])
        self._places, self._is_beside = taken[len(boxes) :], np.zeros(len(boxes), bool)
        for index, (frame, text) in enumerate(zip(self._frames, texts, strict=True)):
            place = _place_beside(frame, self._captions[index].size, size, taken)
            if place is None:
                left, top = self._boxes[index, :2]
                self._captions[index] = _Caption(f"{text} at {left}, {top}", font)
            else:
                self._places[index], self._is_beside[index] = place, True
        self.size = self._list_below(size, np.flatnonzero(~self._is_beside))

    def _list_below(self, size: tuple[int, int], indices: np.ndarray) -> tuple[int, int]:
        """Places those captions in columns, and gives the size of the canvas with them."""
        if not len(indices):
            return size
        width, height = np.max([self._captions[index].size for index in indices], 0).tolist()
        columns = max(size[0] // (width + height), 1)
        for number, index in enumerate(indices):
            row, column = divmod(number, columns)
            left, top = column * (width + height), size[1] + self._unit + 1 + row * height
            self._places[index] = left, top, left + width, top + height
        return max(size[0], width), top + height

    def _outline(self, pen: ImageDraw.ImageDraw, index: int, shift: np.ndarray) -> None:
        left, top, right, bottom = (self._frames[index] - shift).tolist()
        pen.rectangle((left, top, right - 1, bottom - 1), outline="black")  # For a bright seabed.
        pen.rectangle((left + 1, top + 1, right - 2, bottom - 2), outline=COLOUR, width=self._unit)

    def _join(self, pen: ImageDraw.ImageDraw, index: int, shift: np.ndarray) -> None:
        frame, place = self._frames[index] - shift, self._places[index] - shift
        if self._is_beside[index] and not _overlap(_grown(frame, 1), place):
            start = np.clip((place[:2] + place[2:]) // 2, frame[:2], frame[2:] - 1)
            end = np.clip(start, place[:2], place[2:] - 1)
            # They are in line. Pillow's `line` can lose a pixel at the edge of a strip.
            pen.rectangle(np.sort([start, end], axis=0).ravel().tolist(), outline=COLOUR)

    def draw(self, strip: Image.Image, region: Region) -> None:
        """Draws on `strip`, which is that `region` of the canvas."""
        clean, pen, shift = strip.copy(), ImageDraw.Draw(strip), np.array(region[:2] * 2)
        starts = np.minimum(self._frames, self._places)[:, :2]
        ends = np.maximum(self._frames, self._places)[:, 2:]
        reach = np.where(self._is_beside[:, None], np.hstack([starts, ends]), self._frames)
        near = np.flatnonzero(_overlap(reach, np.array(region)))
        for index in near.tolist():
            self._outline(pen, index, shift)
            self._join(pen, index, shift)
        # Insides are put back from the largest box down, so small targets have the last word.
        areas = np.prod(self._boxes[:, 2:] - self._boxes[:, :2], axis=1)
        for index in near[np.argsort(-areas[near], kind="stable")]:
            if _contain(self._frames[areas > areas[index]], self._boxes[index]).any():
                self._outline(pen, index, shift)  # A box within another would not show at all.
            inside = (self._boxes[index] - shift).clip(0, strip.size * 2).tolist()
            strip.paste(clean.crop(inside), inside[:2])
        for index in np.flatnonzero(_overlap(self._places, np.array(region))).tolist():
            self._captions[index].write(pen, *(self._places[index] - shift)[:2].tolist())


def _whole_image_marks(size: tuple[int, int], text: str) -> Callable[[Image.Image, Region], None]:
    unit = min(max(size) // _PIXELS_PER_UNIT + 1, _LARGEST_CLASSIFIER_UNIT)
    font = _font(unit)
    text_ends = unit + font.getbbox(text, stroke_width=1)[3]

    def draw(strip: Image.Image, region: Region) -> None:
        pen, top = ImageDraw.Draw(strip), region[1]
        pen.rectangle((0, -top, size[0] - 1, size[1] - 1 - top), outline=COLOUR, width=unit)
        if top < text_ends:
            _write(pen, (2 * unit, unit - top), text, font)

    return draw


def draw_boxes(target: Path, picture: Picture, boxes: np.ndarray, captions: Sequence[str]) -> None:
    """Writes a PNG of `picture` with an outline around each box, and its caption beside it.

    Nothing is drawn inside a box but the outline of a smaller one within it. A caption with
    no room near its box is listed under the image, with the box's top left corner. A classifier's
    finding, whose box has no coordinates, is written in the image's corner.
    """
    draw: Callable[[Image.Image, Region], None]
    if boxes.shape == (1, 0):
        size, draw = picture.size, _whole_image_marks(picture.size, captions[0])
    else:
        marks = _Marks(picture.size, boxes, captions)
        size, draw = marks.size, marks.draw

    def drawn(region: Region) -> Image.Image:
        pixels = picture.pixels.crop(region)
        strip = (pixels.convert("L") if pixels.mode == "F" else pixels).convert("RGB")
        draw(strip, region)
        return strip

    png.write(target, size, map(drawn, rasters.strips((0, 0, *size))))
