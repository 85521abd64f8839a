"""Filters of one grey image, and Canny's edges (the PSO paper's Section 2.3)."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from uatr_jax.frontends.blur import gaussian

Grey = Float[Array, "h w"]


def _shifted(x: Array, mode: str = "edge") -> dict[tuple[int, int], Array]:
    """Each pixel's neighbour at every offset down and across."""
    padded, (height, width) = jnp.pad(x, 1, mode), x.shape
    return {
        (i - 1, j - 1): padded[i : i + height, j : j + width] for i in range(3) for j in range(3)
    }


def local_mean(x: Grey) -> Grey:
    """Over 3x3 pixels (Eqs. 8 and 9)."""
    return functools.reduce(jnp.add, _shifted(x).values()) / 9


def local_deviation(x: Grey) -> Grey:
    """Over 3x3 pixels (Eq. 10)."""
    mean = local_mean(x)
    return jnp.sqrt(sum((near - mean) ** 2 for near in _shifted(x).values()) / 9)


def sobel(x: Grey) -> tuple[Grey, Grey]:
    near, weights = _shifted(x), {-1: 1, 0: 2, 1: 1}
    down = functools.reduce(jnp.add, (w * (near[1, k] - near[-1, k]) for k, w in weights.items()))
    across = functools.reduce(jnp.add, (w * (near[k, 1] - near[k, -1]) for k, w in weights.items()))
    return down, across


def ridges(x: Grey, sigma: float = 1.0) -> Grey:
    """The gradient's magnitude where it peaks along the gradient, and 0 elsewhere."""
    down, across = sobel(gaussian(x, sigma))
    magnitude = jnp.hypot(down, across)
    near = _shifted(magnitude)
    steep, rising = jnp.abs(down) > jnp.abs(across), down * across >= 0
    small, large = (pick(jnp.abs(down), jnp.abs(across)) for pick in (jnp.minimum, jnp.maximum))
    share = small / jnp.maximum(large, 1e-20)
    peaks = jnp.pad(jnp.ones((len(x) - 2, x.shape[1] - 2), bool), 1)
    for way in (1, -1):
        straight = jnp.where(steep, near[way, 0], jnp.where(rising, near[0, way], near[0, -way]))
        diagonal = jnp.where(rising, near[way, way], near[way, -way])
        peaks &= magnitude >= straight + share * (diagonal - straight)
    return jnp.where(peaks, magnitude, 0)


def hysteresis(strength: Grey, low: Array | float, high: Array | float) -> Bool[Array, "h w"]:
    """Pixels above `low` that a chain of such pixels joins to one above `high`.

    Rows are packed 32 pixels to a word, since the chains are followed a pixel at a time.
    """
    height, width = strength.shape
    places = np.arange(32, dtype=np.uint32)

    def pack(mask: Array) -> Array:
        words = jnp.pad(mask, [(0, 0), (0, -width % 32)]).reshape(height, -1, 32)
        return (words.astype(jnp.uint32) << places).sum(-1).T

    weak = pack(strength > low)

    def grow(state: tuple[Array, Array]) -> tuple[Array, Array]:
        edges = jnp.pad(state[0], 1)
        tall = edges[:, :-2] | edges[:, 1:-1] | edges[:, 2:]
        own = tall[1:-1]
        grown = weak & (own | own << 1 | own >> 1 | tall[:-2] >> 31 | tall[2:] << 31)
        return grown, (grown != state[0]).any()

    start = weak & pack(strength > high), jnp.array(True)
    edges, _ = jax.lax.while_loop(lambda state: state[1], grow, start)
    return ((edges.T[..., None] >> places) & 1).reshape(height, -1)[:, :width].astype(bool)


def canny(x: Grey, low: float, high: float, sigma: float = 1.0) -> Bool[Array, "h w"]:
    return hysteresis(ridges(x, sigma), low, high)
