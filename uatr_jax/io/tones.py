"""Which values of an image are black and which white. It is decided once, for the whole image.

Values come a strip at a time, and in several passes, so that no image has to be held whole.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from uatr_jax.errors import FileError
from uatr_jax.io import rasters
from uatr_jax.io.rasters import Raster

Values = Callable[[], Iterable[np.ndarray]]
"""Each call starts a pass over the values of an image."""

FULL_SCALE = 65_535
FLOAT_SCALES = (1, 255, FULL_SCALE)
# The share of a float image's pixels, at each end, that has no say in its range.
_STRAYS = 0.001
# Resampling rings beyond black and white.
_UNDERSHOOT, _OVERSHOOT = 0.05, 1.25
# A value this many times the range of the others away from them is not a measurement.
_FILL_GAP = 10


class _Span(NamedTuple):
    low: float
    high: float
    length: int


def _span(values: Values) -> _Span:
    low, high, length = math.inf, -math.inf, 0
    for part in values():
        if part.size:
            low, high = min(low, float(part.min())), max(high, float(part.max()))
            length += part.size
    return _Span(low, high, length)


def _only(values: Values, is_kept: Callable[[np.ndarray], np.ndarray]) -> Values:
    return lambda: (part[is_kept(part)] for part in values())


def _ranked(parts: Iterable[np.ndarray], rank: int) -> float:
    """The value that has `rank` others below it. No more than those are kept."""
    lowest, bound = np.empty(0, np.float32), math.inf
    for part in parts:
        lowest = np.concatenate([lowest, part[part < bound]])
        if len(lowest) > rank:
            lowest = np.partition(lowest, rank)[: rank + 1]
            bound = float(lowest[rank])
    return bound


def _without_fill(values: Values, span: _Span) -> Values:
    """Drops a lowest and a highest value that can only mean "no data", as -9999 does."""
    low, high, _ = span
    first, last, _ = _span(_only(values, lambda part: (part > low) & (part < high)))
    if first >= last:
        return values
    if first - low > _FILL_GAP * (last - first) or low < 0 <= first:
        values = _only(values, lambda part: part > low)
    if high - last > _FILL_GAP * (last - first):
        values = _only(values, lambda part: part < high)
    return values


def _black_and_white(values: Values, span: _Span, scales: Sequence[int]) -> tuple[float, float]:
    """The range to show, judged by the bulk of the pixels, so that no few can decide it."""
    if span.low >= 0 and span.high <= scales[0]:
        return 0, scales[0]
    values = _without_fill(values, span)
    span = _span(values)
    top_rank = span.length - 1
    low = _ranked(values(), round(top_rank * _STRAYS))
    high = -_ranked((-part for part in values()), top_rank - round(top_rank * (1 - _STRAYS)))
    if low == high:  # Whatever there is to see lies in those few.
        low, high = span.low, span.high
    for scale in scales:
        if low >= -_UNDERSHOOT * high and high <= _OVERSHOOT * scale:
            return 0, scale
    # Decibels and the like have no full scale, so they are given their own range.
    least, most = np.float64(low - 2 * (high - low)), np.float64(high + 2 * (high - low))
    near = _span(_only(values, lambda part: (part >= least) & (part <= most)))
    return near.low, near.high


def _literal_black_and_white(span: _Span, scales: Sequence[int]) -> tuple[float, float]:
    low, high, _ = span
    return next(((0, scale) for scale in scales if low >= 0 and high <= scale), (low, high))


def _deep_grey(
    raster: Raster, scales: Sequence[int], name: Path, fill: np.float32, literal: bool
) -> Raster:
    def is_known(values: np.ndarray) -> np.ndarray:
        return np.isfinite(values) & (literal or values != fill)

    known = _only(
        lambda: (np.asarray(strip, np.float32) for strip in rasters.in_strips(raster)), is_known
    )
    span = _span(known)
    if literal and span.length < math.prod(raster.size):
        raise FileError(name, "NaN or infinite pixels")
    if not span.length:
        raise FileError(name, "every pixel is NaN, infinite or marked as having no data")
    black, white = (
        _literal_black_and_white(span, scales) if literal else _black_and_white(known, span, scales)
    )

    def show(region: Image.Image) -> Image.Image:
        values = np.asarray(region, np.float32)
        shown = np.where(is_known(values), values, np.float32(black)).clip(black, white)
        return Image.fromarray((shown - black) / np.float32(max(white - black, 1e-12) / 255))

    return rasters.converted(raster, show)


def _opaque(mode: str, image: Image.Image) -> Image.Image:
    if image.has_transparency_data:  # Nothing came back from there, so it is black.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return (image if image.mode in ("1", "L") else image.convert("RGB")).convert(mode)


def _is_grey(image: Image.Image) -> bool:
    first, *others = _opaque("RGB", image).split()
    return all(band.tobytes() == first.tobytes() for band in others)


def shown(raster: Raster, name: Path, fill: np.float32, literal: bool) -> Raster:
    """In 8-bit grey or RGB, or in floats from 0 to 255. `fill` marks pixels without data."""
    mode = raster.crop((0, 0, 1, 1)).mode
    if mode == "F" or mode.startswith("I"):
        scales = FLOAT_SCALES if mode == "F" else (FULL_SCALE,)
        return _deep_grey(raster, scales, name, fill, literal)
    is_grey = mode in ("1", "L", "LA") or all(map(_is_grey, rasters.in_strips(raster)))
    return rasters.converted(raster, functools.partial(_opaque, "L" if is_grey else "RGB"))


def deep_colour(pixels: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The function that puts any part of a colour image, held in more than 8 bits, into 8."""

    def finite(part: np.ndarray) -> np.ndarray:
        return np.nan_to_num(part[..., :3].astype(np.float32), posinf=0, neginf=0)

    def values() -> Iterable[np.ndarray]:
        return map(finite, rasters.array_strips(pixels))

    scales = (FULL_SCALE,) if pixels.dtype == np.uint16 else FLOAT_SCALES
    black, white = _black_and_white(values, _span(values), scales)

    def to_bytes(part: np.ndarray) -> np.ndarray:
        shares = (finite(part).clip(black, white) - black) / max(white - black, 1e-12)
        return (255 * shares).round().astype(np.uint8)

    return to_bytes
