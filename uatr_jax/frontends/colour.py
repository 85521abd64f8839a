"""Feature maps drawn through a colour map, by a look-up table."""

import functools
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int


@functools.cache
def _magma() -> Float[np.ndarray, "256 3"]:
    return np.loadtxt(Path(__file__).with_name("magma.csv"), np.float32, delimiter=",")


def _shades(values: Float[Array, "h w"]) -> Int[Array, "h w"]:
    """Each value's entry in the table, over the map's own range."""
    low, span = values.min(), jnp.ptp(values)
    return jnp.minimum((values - low) * (256 / jnp.maximum(span, 1e-6)), 255).astype(jnp.int32)


def colours(values: Float[Array, "h w"]) -> Float[Array, "h w 3"]:
    return jnp.asarray(_magma())[_shades(values)]


def summed_colours(values: Float[Array, "h w"]) -> Float[Array, "h w"]:
    """Red + green + blue, brought from [0, 765] to [0, 255] (Eq. 5 of both papers)."""
    return jnp.asarray(_magma().mean(axis=1))[_shades(values)]
