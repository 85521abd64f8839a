"""Random changes to training examples, made on the device."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Key
from scipy import special

from uatr_jax.config import AugmentSettings
from uatr_jax.types import Outputs

Map = Float[Array, "h w c"]

# Keeps these draws apart from dropout's, whose salts count up from 0.
_SALT = 1_000_003
# From decibels to the natural logarithm of power.
_NEPERS = math.log(10) / 10


def _sample(image: Map, rows: Array, columns: Array) -> Map:
    def one_channel(channel: Array) -> Array:
        return jax.scipy.ndimage.map_coordinates(channel, [rows, columns], 1, mode="mirror")

    return jax.vmap(one_channel, 2, 2)(image)


def _warp(settings: AugmentSettings, image: Map, key: Key[Array, ""]) -> Map:
    """Crops, turns and flips in one resampling, so the image is blurred only once."""
    draws = jax.random.uniform(jax.random.fold_in(key, _SALT), (7,), minval=-1)
    sides = np.array(image.shape[:2], np.float32)
    kept = 1 - settings.crop * jnp.abs(draws[:2])
    centre = (sides - 1) / 2 + draws[2:4] * sides * (1 - kept) / 2
    mirrored = np.array([settings.flip in ("both", "all"), settings.flip != "none"])
    step = jnp.where(mirrored & (draws[4:6] < 0), -kept, kept)
    down, across = np.indices(image.shape[:2], np.float32) - (sides[:, None, None] - 1) / 2
    down, across = down * step[0], across * step[1]
    if settings.flip == "all":
        swapped = jax.random.bernoulli(jax.random.fold_in(key, _SALT + 5))
        down, across = jnp.where(swapped, across, down), jnp.where(swapped, down, across)
    angle = np.deg2rad(settings.rotation) * draws[6]
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    return _sample(
        image, centre[0] + cos * down - sin * across, centre[1] + sin * down + cos * across
    )


def _mask(most: float, image: Map, key: Key[Array, ""]) -> Map:
    """Hides a stripe of columns and one of rows (Park et al. 2019)."""
    lengths, starts = jax.random.uniform(jax.random.fold_in(key, _SALT + 2), (2, 2))
    places = np.moveaxis(np.indices(image.shape[:2]), 0, -1) / np.array(image.shape[:2])
    offsets = places - starts * (1 - most * lengths)
    in_rows, in_columns = jnp.unstack((offsets >= 0) & (offsets < most * lengths), axis=2)
    image = jnp.where(in_columns[..., None], image.mean(1, keepdims=True), image)
    return jnp.where(in_rows[..., None], image.mean(), image)


def _smooth_curve(bins: int, key: Key[Array, ""]) -> Float[Array, "bins 1 1"]:
    """A random offset, slope and two bends, with a deviation of about 1."""
    orders = np.arange(4, dtype=np.float32)
    cosines = np.cos(np.pi * np.linspace(0, 1, bins, dtype=np.float32)[:, None] * orders)
    return (cosines / (1 + orders) * jax.random.normal(key, orders.shape)).sum(1)[:, None, None]


def _add_background(snr_db: tuple[float, float], levels: Map, key: Key[Array, ""]) -> Map:
    """Adds the power of a noise whose spectrum lies somewhere between flat and the clip's own."""
    first, second, third = jax.random.split(jax.random.fold_in(key, _SALT + 3), 3)
    likeness, roughness, height = jax.random.uniform(first, (3,))
    noise = likeness * levels.mean(1, keepdims=True) + 4 * _smooth_curve(len(levels), second)
    noise += (2 + 5 * roughness) * jax.random.uniform(third, levels.shape, minval=-1)
    ratio_db = snr_db[0] + height * (snr_db[1] - snr_db[0])
    own, noise = levels * _NEPERS, noise * _NEPERS
    noise += jax.nn.logsumexp(own) - jax.nn.logsumexp(noise) - ratio_db * _NEPERS
    return jnp.logaddexp(own, noise) / _NEPERS


def _augment_one(settings: AugmentSettings, x: Array, key: Key[Array, ""]) -> Array:
    if settings.warps:
        x = _warp(settings, x, key)
    if settings.noise_snr_db:
        x = _add_background(settings.noise_snr_db, x, key)
    if settings.channel_db:
        x += settings.channel_db * _smooth_curve(len(x), jax.random.fold_in(key, _SALT + 4))
    return _mask(settings.mask, x, key) if settings.mask else x


def augment(
    settings: AugmentSettings, features: Float[Array, "b *shape"], keys: Key[Array, " b"]
) -> Float[Array, "b *shape"]:
    return jax.vmap(functools.partial(_augment_one, settings))(features, keys)


def mix(
    strength: float,
    own: Float[Array, "b *shape"],
    others: Float[Array, "b *shape"],
    keys: Key[Array, " b"],
) -> tuple[Float[Array, "b *shape"], Float[Array, " b"]]:
    """Mixup (Zhang et al. 2018), and each example's own share, which is the larger."""
    # By a table of quantiles: JAX's beta sampler takes seconds to compile.
    grid = np.linspace(0.5, 1, 256)
    draws = jax.vmap(
        lambda key: jax.random.randint(jax.random.fold_in(key, _SALT + 1), (), 0, len(grid))
    )(keys)
    share = jnp.asarray(special.betaincinv(strength, strength, grid), jnp.float32)[draws]
    weight = share.reshape(-1, *[1] * (own.ndim - 1))
    return weight * own + (1 - weight) * others, share


def over_views(
    settings: AugmentSettings, model: Callable[[Array], Outputs], features: Float[Array, "b *shape"]
) -> Outputs:
    """The mean outputs over each flip, and each quarter turn if training had those too."""
    views = [features]
    if settings.average_views:
        for axis in {"none": (), "horizontal": (2,)}.get(settings.flip, (2, 1)):
            views += [jnp.flip(view, axis) for view in views]
        turns = settings.flip == "all" or (settings.flip == "both" and settings.rotation >= 90)
        if turns and features.shape[1] == features.shape[2]:
            views += [view.swapaxes(1, 2) for view in views]
    outputs = model(jnp.concatenate(views))
    return Outputs(*(part.reshape(len(views), len(features), -1).mean(0) for part in outputs))
