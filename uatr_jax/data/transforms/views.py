"""Test-time augmentation."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float

from uatr_jax.config import AugmentSettings
from uatr_jax.types import Outputs


def average_over_views(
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
