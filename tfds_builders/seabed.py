"""Simulated side-scan sonar: a bright target, its shadow and speckle, on a rippled, rocky bed."""

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw
from scipy import ndimage

_ROUND = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_HALF_PLANE = [(1, 0), (0.8, 0.12), (0.3, 0.12), (0, 0.95), (-0.2, 0.95), (-0.15, 0.12)]
_HALF_PLANE += [(-0.7, 0.08), (-0.9, 0.38), (-1, 0.38), (-0.95, 0)]
# Outlines of unit length, and the range of their half-lengths as a share of the scene.
TARGETS = {
    "aircraft": (np.array(_HALF_PLANE + [(x, -y) for x, y in _HALF_PLANE[::-1]]), (0.12, 0.25)),
    "mine": (np.stack([np.cos(_ROUND), 0.85 * np.sin(_ROUND)], axis=1), (0.05, 0.1)),
    "wreck": (np.array([(1, 0), (0.55, 0.24), (-1, 0.2), (-1, -0.2), (0.55, -0.24)]), (0.15, 0.32)),
}


def _smooth_noise(shape: tuple[int, int], sigma: float, rng: np.random.Generator) -> np.ndarray:
    noise = ndimage.gaussian_filter(rng.standard_normal(shape), sigma)
    return noise / noise.std()


def _mask(shape: tuple[int, int], outline: np.ndarray) -> np.ndarray:
    canvas = Image.new("1", shape[::-1])
    ImageDraw.Draw(canvas).polygon(outline.ravel().tolist(), fill=1)
    return np.asarray(canvas)


def _shadow(mask: np.ndarray, length: int | np.integer) -> np.ndarray:
    """Sound comes from the left."""
    behind = ndimage.maximum_filter1d(mask, length, axis=1, origin=(length - 1) // 2)
    return behind & ~mask


def draw_scene(label: str, rng: np.random.Generator) -> tuple[np.ndarray, Float[np.ndarray, " 4"]]:
    """An 8-bit scene, and its target's box as shares of the sides: `xmin, ymin, xmax, ymax`."""
    height, width = shape = tuple(rng.integers(160, 260, 2))
    rows, columns = np.indices(shape)
    heading, wavelength = rng.uniform(0, np.pi), rng.uniform(6, 16)
    phase = (rows * np.sin(heading) + columns * np.cos(heading)) * 2 * np.pi / wavelength
    echo = (1 + rng.uniform(0, 0.3) * np.sin(phase + _smooth_noise(shape, 12, rng))) * np.exp(
        0.15 * _smooth_noise(shape, 20, rng) - rng.uniform(0, 0.8) * columns / width
    )
    for _ in range(rng.integers(0, 5)):
        centre = rng.uniform(0, shape[::-1])
        rock = _mask(shape, centre + TARGETS["mine"][0] * rng.uniform(1.5, 4))
        echo *= np.where(rock, 2, np.where(_shadow(rock, 6), 0.4, 1))

    outline, lengths = TARGETS[label]
    angle, reach = rng.uniform(0, 2 * np.pi), rng.uniform(*lengths) * min(shape)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    outline = reach * (outline * (1, rng.uniform(0.8, 1.2))) @ turn
    outline += rng.uniform(2 - outline.min(0), (width - 2, height - 2) - outline.max(0))
    target = _mask(shape, outline)
    highlight = rng.uniform(1.8, 3.2) * np.exp(0.3 * _smooth_noise(shape, 2, rng))
    echo *= np.where(target, highlight, np.where(_shadow(target, rng.integers(8, 40)), 0.15, 1))

    looks = rng.uniform(3, 10)
    echo = ndimage.gaussian_filter(echo, 0.8) * rng.gamma(looks, 1 / looks, shape)
    pixels = (echo * rng.uniform(50, 90)).clip(0, 255).astype(np.uint8)
    return pixels, np.hstack([outline.min(0), outline.max(0)]) / ((width, height) * 2)
