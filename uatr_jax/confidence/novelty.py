"""Tells input that is far from anything in training, by the distance to its nearest example."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Points = Float[Array | np.ndarray, "n d"]

# The limit is this many times the distance within which nearly all known input lies.
QUANTILE, MARGIN = 0.99, 1.25


def summarise(features: Float[Array, "b *shape"], medium: str) -> Float[Array, "b d"]:
    """What features are like, without where or when: each bin's level and spread, or texture."""
    if features.ndim == 2:
        return features
    if medium == "audio":
        return jnp.stack([features.mean(2), features.std(2)], axis=1).reshape(len(features), -1)
    spreads = [features.std((1, 2))]
    for step in (1, 2, 4, 8):
        spreads.append(jnp.abs(features[:, step:] - features[:, :-step]).mean((1, 2)))
        spreads.append(jnp.abs(features[:, :, step:] - features[:, :, :-step]).mean((1, 2)))
    return jnp.hstack([features.mean((1, 2)), jnp.log(jnp.hstack(spreads) + 1e-3)])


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

    def __call__(self, points: Points) -> Float[Array, " n"]:
        """Above 1 for a stranger."""
        return jnp.sqrt(jnp.maximum(self._squared_distances(points).min(1), 0)) / self.limit


def fit(train: np.ndarray, groups: np.ndarray, validation: np.ndarray) -> Neighbourhood:
    """The limit admits the validation part, and each training group as the others see it."""
    mean, std = train.mean(0), train.std(0)
    scale = np.maximum(std, 0.1 * np.median(std) + 1e-6)
    around = Neighbourhood(mean, scale, (train - mean) / scale, np.ones((), np.float32))
    apart = np.where(groups[:, None] != groups, around._squared_distances(train), np.inf).min(1)
    usual = [apart[np.isfinite(apart)], around._squared_distances(validation).min(1)]
    reach = max(np.quantile(np.sqrt(own.clip(0)), QUANTILE) for own in usual if len(own))
    return around._replace(limit=np.asarray(MARGIN * reach + 1e-3, np.float32))
