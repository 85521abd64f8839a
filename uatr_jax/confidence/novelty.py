"""Tells input that is far from anything in training, by the distance to its nearest example."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Points = Float[Array | np.ndarray, "n d"]

# The limit is this many times the distance within which nearly all known input lies.
QUANTILE, MARGIN = 0.99, 1.25
# Of a raw waveform's spectrum.
BANDS = 16
SHIFTED_COPIES = 1024


def _band_levels(waves: Float[Array, "b samples"]) -> Float[Array, "b bands"]:
    """By matrix products, since an FFT does not export to ONNX."""
    length = min(4 * BANDS, waves.shape[1])
    frames = waves[:, : waves.shape[1] // length * length].reshape(len(waves), -1, length)
    phases = np.pi * np.outer(np.arange(length), np.arange(BANDS) + 0.5) / BANDS
    filters = np.hanning(length)[:, None] * np.stack([np.cos(phases), np.sin(phases)])
    with jax.default_matmul_precision("highest"):
        real, imaginary = (frames @ part.astype(np.float32) for part in filters)
    return jnp.log((real**2 + imaginary**2).mean(1) + 1e-12)


def texture(images: Any) -> Any:
    """Of `[b, h, w, c]` images, in NumPy or JAX: their level, and their contrast at each scale."""
    xp, spreads = images.__array_namespace__(), [images.std((1, 2))]
    for step in (1, 2, 4, 8):
        spreads.append(abs(images[:, step:] - images[:, :-step]).mean((1, 2)))
        spreads.append(abs(images[:, :, step:] - images[:, :, :-step]).mean((1, 2)))
    return xp.hstack([images.mean((1, 2)), xp.log(xp.hstack(spreads) + 1e-3)])


def summarise(features: Float[Array, "b *shape"], domain: str) -> Float[Array, "b d"]:
    """What a front end's features are like, without where or when.

    A vector stands for itself, and a map or sequence by each bin's level and spread over time.
    """
    if domain == "waveform":
        return _band_levels(features.reshape(len(features), -1))
    if domain == "image" and features.ndim == 4:
        return texture(features)
    if features.shape[2:] in ((), (1,)):
        return features.reshape(len(features), -1)
    time = features.ndim - 2
    return jnp.stack([features.mean(time), features.std(time)], axis=1).reshape(len(features), -1)


class Neighbourhood(NamedTuple):
    mean: Array | np.ndarray
    scale: Array | np.ndarray
    known: Points
    """Training examples, standardised."""
    limit: Array | np.ndarray

    def _squared_distances(self, points: Points) -> Array | np.ndarray:
        """NumPy's arrays stay in NumPy: JAX would compile for each fold's sizes."""
        points = (points - self.mean) / self.scale
        with jax.default_matmul_precision("highest"):
            shared = points @ self.known.T
        return (points**2).sum(1, keepdims=True) - 2 * shared + (self.known**2).sum(1)

    def __call__(self, points: Points) -> Any:
        """Above 1 for a stranger."""
        nearest = self._squared_distances(points).min(1).clip(0)
        return nearest.__array_namespace__().sqrt(nearest) / self.limit


def fit(train: np.ndarray, groups: np.ndarray, validation: np.ndarray) -> Neighbourhood:
    """The limit admits the validation set, and each training group as the others see it."""
    mean, std = train.mean(0), train.std(0)
    scale = np.maximum(std, 0.1 * np.median(std) + 1e-6)
    around = Neighbourhood(mean, scale, (train - mean) / scale, np.ones((), np.float32))
    apart = np.where(groups[:, None] != groups, around._squared_distances(train), np.inf).min(1)
    usual = [apart[np.isfinite(apart)], around._squared_distances(validation).min(1)]
    reach = max(np.quantile(np.sqrt(own.clip(0)), QUANTILE) for own in usual if len(own))
    return around._replace(limit=np.asarray(MARGIN * reach + 1e-3, np.float32))


def with_shifted_copies(
    train: np.ndarray, groups: np.ndarray, shifts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Adds copies of the examples, each moved by one of `shifts` and in its original's group."""
    rng = np.random.default_rng(0)
    originals = rng.integers(len(train), size=SHIFTED_COPIES)
    copies = train[originals] + rng.choice(shifts, SHIFTED_COPIES)
    return np.concatenate([train, copies]), np.concatenate([groups, groups[originals]])
