"""Finds images that are copies turned by any angle, and zoomed, about their centres.

The disc at an image's centre is sampled on rings whose radii grow by a constant ratio. A turn then
shifts the samples along the rings and a zoom across them, and no blank corner is seen.
"""

import numpy as np
from jaxtyping import Float, Int
from PIL import Image
from scipy import fft, ndimage

from uatr_jax.duplicates import neighbours

Rings = Float[np.ndarray, "n 24 48"]

THUMBNAIL, RINGS, ANGLES = 64, 24, 48
_RADII = np.geomspace(0.2, 0.97, RINGS)[:, None] * THUMBNAIL / 2
_TURNS = np.linspace(0, 2 * np.pi, ANGLES, endpoint=False)
_PLACES = (THUMBNAIL - 1) / 2 + _RADII * np.stack([np.sin(_TURNS), np.cos(_TURNS)])[:, None]
# A Gaussian of 0.9 pixels less one of 3, as matrices: drops the speckle and the shading.
_FINE, _COARSE = (
    ndimage.gaussian_filter1d(np.eye(THUMBNAIL, dtype=np.float32), sigma, axis=0)
    for sigma in (0.9, 3)
)

# Six rings are a zoom of 1.5.
MOST_RINGS_APART = 6
# Turned copies of SCTD's images lie above 0.84, and its other pairs thin out towards 0.7.
ALIKE, FAINTLY_ALIKE = 0.78, 0.7
NEIGHBOURS = 6
# The codes of unrelated images differ in half of their bits, give or take 0.025.
MOST_APART = 0.4
_AT_ONCE = 64  # As many as stay in the cache.


def signature(grey: Image.Image) -> Int[np.ndarray, "24 48"]:
    half, (across, down) = min(grey.size) / 2, np.divide(grey.size, 2)
    square = (across - half, down - half, across + half, down + half)
    thumbnail = np.asarray(grey.resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BILINEAR, square))
    detail = _FINE @ thumbnail @ _FINE.T - _COARSE @ thumbnail @ _COARSE.T
    rings = ndimage.map_coordinates(detail, _PLACES, order=1)
    rings -= rings.mean(1, keepdims=True)
    # Evens out the rings, so that one bright target does not decide the likeness.
    power = np.square(rings).mean(1, keepdims=True)
    rings /= np.sqrt(power + 0.1 * power.mean() + 1e-6)
    return (30 * rings).round().clip(-127, 127).astype(np.int8)


def mirrored(rings: Rings) -> Rings:
    return np.roll(rings[..., ::-1], 1, axis=-1)


def _peaks(rings: Float[np.ndarray, "n rings angles"]) -> Float[np.ndarray, "n rings harmonics"]:
    """Where the 2-D spectrum stands above its surroundings, which no turn or flip changes."""
    count = rings.shape[1]
    taper = np.sqrt(np.hanning(count + 2)[1:-1, None], dtype=np.float32)
    spectrum = np.abs(fft.fft(fft.rfft(rings * taper)[..., 1:], 2 * count, axis=1))
    folded = spectrum[:, 1 : count + 1] + spectrum[:, : count - 1 : -1]
    levels = np.log(folded + 0.05 * folded.mean((1, 2), keepdims=True) + 1e-6)
    return levels - ndimage.uniform_filter(levels, (1, 5, 5))


def _codes(rings: Rings) -> neighbours.Views:
    """Of the inner, middle and outer rings: in a zoomed copy, one set matches another."""
    starts, count = (0, MOST_RINGS_APART // 2, MOST_RINGS_APART), RINGS - MOST_RINGS_APART
    return np.vstack(
        [
            neighbours.signs([_peaks(rings[rows, start : start + count]) for start in starts])
            for rows in neighbours.in_blocks(len(rings), "Indexing", _AT_ONCE)
        ]
    )


def _likeness(ours: Rings, theirs: Rings) -> Float[np.ndarray, " n"]:
    """The largest correlation of each pair over turns, zooms, a flip and an inverted palette."""
    zooms = np.arange(-MOST_RINGS_APART, MOST_RINGS_APART + 1)
    shared = np.stack([np.eye(RINGS, k=int(zoom), dtype=np.float32) for zoom in zooms], axis=-1)
    ours, theirs = ours.astype(np.float32), theirs.astype(np.float32)
    energy = (np.square(ours).sum(2) @ shared.sum(1)) * (np.square(theirs).sum(2) @ shared.sum(0))
    # Padded, so that no ring wraps round to meet another.
    shape = (RINGS + MOST_RINGS_APART, ANGLES)
    one, other = fft.rfft2(ours, shape), fft.rfft2(theirs, shape)
    flipped = np.roll(other[:, ::-1], 1, axis=1).conj()
    products = fft.ifft(one.conj()[:, None] * np.stack([other, flipped], 1), axis=2)[:, :, zooms]
    products[..., -1] /= 2  # The highest harmonic has no partner, which padding would give it.
    sums = 3 * np.abs(fft.irfft(products, 3 * ANGLES)).max((1, 3))  # Every 2.5 degrees.
    return (sums / np.sqrt(energy + 1e-6)).max(1)


def alike_pairs(rings: Rings, among: Rings | None = None) -> Float[np.ndarray, "pairs 3"]:
    """Rows of `(i, j, likeness)`: each image's closest few among the others, or `among`."""
    theirs, codes = rings if among is None else among, _codes(rings)
    pairs = neighbours.candidates(
        codes,
        codes if among is None else _codes(among),
        NEIGHBOURS,
        same_set=among is None,
        most_apart=MOST_APART,
    )
    likeness = np.empty(len(pairs))
    for rows in neighbours.in_blocks(len(pairs), "Comparing", _AT_ONCE):
        likeness[rows] = _likeness(rings[pairs[rows, 0]], theirs[pairs[rows, 1]])
    return np.column_stack([pairs, likeness])[likeness > FAINTLY_ALIKE]
