"""Tells plain noise from sound with spectral lines, whatever the hydrophone's response.

The distance to the nearest training example cannot: noise is like any ship, less what is its own.
"""

from typing import Any, NamedTuple

import numpy as np

from uatr_jax.confidence.novelty import MARGIN, QUANTILE


def measure(features: Any, domain: str) -> Any:
    """`[b, channels]`: how sharply a map's mean spectrum bends from bin to bin.

    It is 1 for features that are no map of sound.
    """
    xp = features.__array_namespace__()
    if domain != "audio" or features.ndim != 4 or features.shape[1] < 3:
        return xp.ones((len(features), 1), features.dtype)
    spectra = features.mean(2)
    bends = spectra[:, 2:] - 2 * spectra[:, 1:-1] + spectra[:, :-2]
    return xp.sqrt((bends**2).mean(1) + 1e-12)


class Detail(NamedTuple):
    least: Any = np.zeros((), np.float32)

    def __call__(self, measured: Any) -> Any:
        """Above 1 for sound that is smoother than nearly all that was known."""
        return (self.least / measured).max(1)


def fit(known: np.ndarray) -> Detail:
    return Detail(np.quantile(known, 1 - QUANTILE, axis=0).astype(np.float32) / MARGIN)
