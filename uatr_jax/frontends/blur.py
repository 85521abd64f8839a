"""Gaussian blurs."""

import functools

import jax
import numpy as np
from jaxtyping import Array, Float
from scipy import ndimage


@functools.cache
def _gaussian_matrix(length: int, sigma: float, order: int) -> np.ndarray:
    identity = np.eye(length, dtype=np.float32)
    return ndimage.gaussian_filter1d(identity, sigma, axis=0, order=order, mode="nearest")


def gaussian(x: Float[Array, "*b h w"], sigma: float, orders: tuple[int, int] = (0, 0)) -> Array:
    """A blur, or its derivatives down and across, as two matrix products."""
    down, across = (
        _gaussian_matrix(n, sigma, k) for n, k in zip(x.shape[-2:], orders, strict=True)
    )
    with jax.default_matmul_precision("highest"):
        return down @ x @ across.T
