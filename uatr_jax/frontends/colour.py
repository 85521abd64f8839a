"""Feature maps drawn through a colour map, by a look-up table."""

import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


@functools.cache
def _magma() -> Float[np.ndarray, "256 3"]:
    return np.loadtxt(Path(__file__).with_name("magma.csv"), np.float32, delimiter=",")


def _shades(values: Float[Array, "h w"]) -> Float[Array, "h w"]:
    """Each value's place in the table, over the map's own range."""
    low, span = values.min(), jnp.ptp(values)
    return jnp.minimum((values - low) * (256 / jnp.maximum(span, 1e-6)), 255)


@jax.custom_jvp
def _look_up(table: Array, shades: Float[Array, "h w"]) -> Array:
    return table[shades.astype(jnp.int32)]


@_look_up.defjvp
def _along_the_table(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Steps have a gradient of 0, so this is that of the smooth colour map which they sample."""
    (table, shades), (_, change) = primals, tangents
    # Over several entries, since each is rounded to a whole level.
    low, high = jnp.maximum(shades - 4, 0), jnp.minimum(shades + 4, 255)
    rise = _look_up(table, high) - _look_up(table, low)
    moved = change / (jnp.floor(high) - jnp.floor(low))
    return _look_up(table, shades), rise * jnp.expand_dims(moved, range(2, rise.ndim))


def colours(values: Float[Array, "h w"]) -> Float[Array, "h w 3"]:
    return _look_up(jnp.asarray(_magma()), _shades(values))


def summed_colours(values: Float[Array, "h w"]) -> Float[Array, "h w"]:
    """Red + green + blue, brought from [0, 765] to [0, 255] (Eq. 5 of both papers)."""
    return _look_up(jnp.asarray(_magma().mean(axis=1)), _shades(values))
