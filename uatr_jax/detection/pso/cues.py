"""Maps of what makes a target stand out: intensity, texture, shape and shadow."""

from typing import NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from uatr_jax.config import Cue
from uatr_jax.detection.pso import filters
from uatr_jax.detection.pso.filters import Grey
from uatr_jax.frontends.blur import gaussian

CELL = 4
"""Pixels along each side of a cell of the maps."""
BLURS = (0.8, 2.0, 5.0)
"""In cells. `position` has three falls towards the edge in their place."""
CUES: tuple[Cue, ...] = get_args(Cue)
_ENERGIES = ("highlight", "roughness", "gradient", "oblique", "ridge")


class Cues(NamedTuple):
    maps: Float[Array, "rows columns cues*blurs"]
    """Each with a mean of 0 and a deviation of 1."""
    contrast: Float[Array, " cues-1"]
    """The logarithm of the deviation that each cue had, which is small on an empty bed."""


def _pooled(x: Array, side: int) -> Array:
    return x.reshape(len(x) // side, side, -1, side).mean((1, 3))


def _standardised(x: Array) -> Array:
    x = x - x.mean((-2, -1), keepdims=True)
    return x / (x.std((-2, -1), keepdims=True) + 1e-6)


def preprocess(scene: Float[Array, "h w 3"]) -> Grey:
    """The largest of red, green and blue, then a mean filter (Eqs. 7 and 8), at a fixed gain."""
    return _standardised(filters.local_mean(scene.max(-1)))


def edge_strength(grey: Grey) -> Grey:
    """Canny's ridges, in units of their mean, so that one pair of thresholds suits any scene."""
    strength = filters.ridges(grey)
    return strength / (strength.sum() / jnp.maximum((strength > 0).sum(), 1) + 1e-6)


def edge_density(strength: Grey, thresholds: Array) -> Grey:
    return _pooled(filters.hysteresis(strength, *thresholds).astype(jnp.float32), CELL)


def _without_stripes(x: Grey) -> Grey:
    """The water column, the swath's shading and a picture's frame run its whole length."""
    for axis in (0, 1):
        x = x - jnp.median(x, axis, keepdims=True)
    return x


@jax.jit
def measure(scene: Float[Array, "h w 3"], thresholds: Array) -> Cues:
    """`thresholds` are Canny's low and high."""
    grey = preprocess(scene)
    flat = _without_stripes(_pooled(grey, 2))
    down, across = filters.sobel(flat)
    bend = [gaussian(flat, 1.2, orders) for orders in ((2, 0), (0, 2), (1, 1))]
    bright_line = jnp.hypot((bend[0] - bend[1]) / 2, bend[2]) - (bend[0] + bend[1]) / 2
    deviation = filters.local_deviation(grey)
    maps = {
        "intensity": grey,
        "highlight": jnp.maximum(flat, 0) ** 2,
        "shadow": jnp.maximum(-flat, 0),
        "deviation": deviation,
        "roughness": filters.local_deviation(_standardised(scene.mean(-1))) ** 2,
        "gradient": down**2 + across**2,
        "oblique": jnp.abs(down * across),
        "ridge": jnp.maximum(bright_line, 0) ** 2,
        "canny": edge_density(edge_strength(grey), thresholds),
    }
    height, width = (side // CELL for side in grey.shape)
    cells = jnp.stack([_pooled(maps[name], len(maps[name]) // height) for name in CUES[:-1]])
    blurred = jnp.stack([gaussian(cells, sigma) for sigma in BLURS], axis=1)
    is_energy = np.isin(CUES[:-1], _ENERGIES)[:, None, None, None]
    blurred = jnp.where(is_energy, jnp.sqrt(jnp.maximum(blurred, 0)), blurred)
    rows, columns = np.abs(np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j], dtype=np.float32)
    position = np.stack([-(rows**power + columns**power) for power in (24, 6, 2)])
    every = _standardised(jnp.concatenate([blurred, position[None]])).reshape(-1, height, width)
    return Cues(every.transpose(1, 2, 0), jnp.log(blurred[:, 1].std((1, 2)) + 1e-3))
