"""Transforms of spectrograms and images."""

import math
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Key
from pydantic import Field, PositiveFloat

from uatr_jax.config.augment import Degrees, Flip, SnrRange
from uatr_jax.config.fields import Fraction
from uatr_jax.data.transforms import salts
from uatr_jax.data.transforms.marks import on_features

Map = Float[Array, "h w c"]

# From decibels to the natural logarithm of power.
_NEPERS = math.log(10) / 10


def _sample(image: Map, rows: Array, columns: Array) -> Map:
    def one_channel(channel: Array) -> Array:
        return jax.scipy.ndimage.map_coordinates(channel, [rows, columns], 1, mode="mirror")

    return jax.vmap(one_channel, 2, 2)(image)


def _warp_draws(key: Key[Array, ""]) -> Float[Array, " 7"]:
    return jax.random.uniform(jax.random.fold_in(key, salts.WARP), (7,), minval=-1)


def flips(key: Key[Array, ""], flip: Flip) -> tuple[Bool[Array, " 2"], Bool[Array, ""]]:
    """Whether `warp` mirrors the rows and the columns, and whether it then transposes."""
    mirrored = np.array([flip in ("both", "all"), flip != "none"]) & (_warp_draws(key)[4:6] < 0)
    swapped = jax.random.bernoulli(jax.random.fold_in(key, salts.TRANSPOSE))
    return jnp.asarray(mirrored), swapped & (flip == "all")


@on_features
def warp(
    key: Key[Array, ""],
    image: Map,
    *,
    rotation: Degrees = 0.0,
    crop: Fraction = 0.0,
    flip: Flip = "none",
) -> Map:
    """Crops, turns and flips in one resampling, so the image is blurred only once."""
    draws, (mirrored, swapped) = _warp_draws(key), flips(key, flip)
    sides = np.array(image.shape[:2], np.float32)
    kept = 1 - crop * jnp.abs(draws[:2])
    centre = (sides - 1) / 2 + draws[2:4] * sides * (1 - kept) / 2
    step = jnp.where(mirrored, -kept, kept)
    down, across = np.indices(image.shape[:2], np.float32) - (sides[:, None, None] - 1) / 2
    down, across = down * step[0], across * step[1]
    if flip == "all":
        down, across = jnp.where(swapped, across, down), jnp.where(swapped, down, across)
    angle = np.deg2rad(rotation) * draws[6]
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    return _sample(
        image, centre[0] + cos * down - sin * across, centre[1] + sin * down + cos * across
    )


@on_features
def spec_augment(
    key: Key[Array, ""], image: Map, *, max_share: Annotated[float, Field(gt=0, lt=1)] = 0.15
) -> Map:
    """SpecAugment's time and frequency masks (Park et al. 2019), one of each."""
    lengths, starts = jax.random.uniform(jax.random.fold_in(key, salts.MASK), (2, 2))
    places = np.moveaxis(np.indices(image.shape[:2]), 0, -1) / np.array(image.shape[:2])
    offsets = places - starts * (1 - max_share * lengths)
    in_rows, in_columns = jnp.unstack((offsets >= 0) & (offsets < max_share * lengths), axis=2)
    image = jnp.where(in_columns[..., None], image.mean(1, keepdims=True), image)
    return jnp.where(in_rows[..., None], image.mean(), image)


def _smooth_curve(key: Key[Array, ""], bins: int) -> Float[Array, "bins 1 1"]:
    """A random offset, slope and two bends, with a deviation of about 1."""
    orders = np.arange(4, dtype=np.float32)
    cosines = np.cos(np.pi * np.linspace(0, 1, bins, dtype=np.float32)[:, None] * orders)
    return (cosines / (1 + orders) * jax.random.normal(key, orders.shape)).sum(1)[:, None, None]


@on_features
def frequency_response(
    key: Key[Array, ""], levels: Map, *, deviation_db: PositiveFloat = 4.0
) -> Map:
    """Adds a random gain and a smooth random curve over frequency to a map in decibels."""
    curve = _smooth_curve(jax.random.fold_in(key, salts.RESPONSE), len(levels))
    return levels + deviation_db * curve


@on_features
def synthetic_noise(key: Key[Array, ""], levels: Map, *, snr_db: SnrRange = (0.0, 30.0)) -> Map:
    """Adds the power of a noise whose spectrum lies somewhere between flat and the clip's own."""
    first, second, third = jax.random.split(jax.random.fold_in(key, salts.NOISE), 3)
    likeness, roughness, height = jax.random.uniform(first, (3,))
    noise = likeness * levels.mean(1, keepdims=True) + 4 * _smooth_curve(second, len(levels))
    noise += (2 + 5 * roughness) * jax.random.uniform(third, levels.shape, minval=-1)
    ratio_db = snr_db[0] + height * (snr_db[1] - snr_db[0])
    own, noise = levels * _NEPERS, noise * _NEPERS
    noise += jax.nn.logsumexp(own) - jax.nn.logsumexp(noise) - ratio_db * _NEPERS
    return jnp.logaddexp(own, noise) / _NEPERS
