"""Pooling."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float


def stem_pool(x: Float[Array, "b h w c"]) -> Float[Array, "b y x c"]:
    """The max pool after ResNet's first convolution."""
    return nnx.max_pool(x, (3, 3), (2, 2), padding=[(1, 1), (1, 1)])


def tile_max(x: Float[Array, "b h w c"], size: int) -> Float[Array, "b y x c"]:
    """The largest of each `size` x `size` tile. An axis of length 1 stays, and a remainder goes."""
    window = tuple(size if side > 1 else 1 for side in x.shape[1:3])
    return nnx.max_pool(x, window, window)


def average_pool(x: Float[Array, "b h w c"], size: int) -> Float[Array, "b y x c"]:
    """The means of `size` x `size` tiles; those at the far edges may be smaller."""
    batch, height, width, channels = x.shape
    rows, columns = (np.bincount(np.arange(length) // size) for length in (height, width))
    x = jnp.pad(x, [(0, 0), (0, -height % size), (0, -width % size), (0, 0)])
    sums = x.reshape(batch, len(rows), size, len(columns), size, channels).sum((2, 4))
    return sums / jnp.asarray(np.outer(rows, columns)[..., None], x.dtype)


def patches(x: Float[Array, "b h w c"], size: int) -> Float[Array, "b y x values"]:
    """Each `size` x `size` tile as one position, with zeros beyond the far edges."""
    batch, height, width, _ = x.shape
    x = jnp.pad(x, [(0, 0), (0, -height % size), (0, -width % size), (0, 0)])
    rows, columns = x.shape[1] // size, x.shape[2] // size
    return (
        x.reshape(batch, rows, size, columns, -1).swapaxes(2, 3).reshape(batch, rows, columns, -1)
    )
