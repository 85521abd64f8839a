"""The flipped views of a map: for test-time augmentation, and for embeddings that are kept."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key

from uatr_jax.config import AugmentSettings
from uatr_jax.data.transforms import maps, plan
from uatr_jax.types import Outputs


def views_of(settings: AugmentSettings, features: Float[Array, "b *shape"]) -> list[Array]:
    """The features as they are, each flip, and each quarter turn if training has those too."""
    views = [features]
    for axis in {"none": (), "horizontal": (2,)}.get(settings.flip, (2, 1)):
        views += [jnp.flip(view, axis) for view in views]
    turns = settings.flip == "all" or (settings.flip == "both" and settings.rotation >= 90)
    if turns and features.shape[1] == features.shape[2]:
        views += [view.swapaxes(1, 2) for view in views]
    return views


def are_all_that_training_sees(settings: AugmentSettings, shape: tuple[int, ...]) -> bool:
    """Whether augmentation only ever turns an example of `shape` into one of its `views_of`."""
    only_warps = {item["name"] for item in plan.default_list(settings)} <= {"warp"}
    is_resampled = settings.flip == "all" and shape[0] != shape[1]
    others = (settings.transforms, settings.mixup, settings.rotation, settings.crop, is_resampled)
    return only_warps and not any(others)


def as_drawn(
    settings: AugmentSettings, keys: Key[Array, " b"], by_view: Float[Array, "b views width"]
) -> Float[Array, "b width"]:
    """Each example's row for the view that augmentation would have made with its key."""

    def one(key: Key[Array, ""], rows: Array) -> Array:
        mirrored, swapped = maps.flips(key, settings.flip)
        upside_down, backwards = jnp.where(swapped, mirrored[::-1], mirrored)
        return rows[backwards + 2 * upside_down.astype(int) + 4 * swapped.astype(int)]

    return jax.vmap(one)(keys, by_view)


def mean_outputs(model: Callable[[Array], Outputs], views: Sequence[Array]) -> Outputs:
    outputs = model(jnp.concatenate(list(views)))
    return Outputs(*(part.reshape(len(views), len(views[0]), -1).mean(0) for part in outputs))


def average_over_views(
    settings: AugmentSettings, model: Callable[[Array], Outputs], features: Float[Array, "b *shape"]
) -> Outputs:
    """The mean outputs over the views, if the settings ask for test-time augmentation."""
    views = views_of(settings, features) if settings.average_views else [features]
    return mean_outputs(model, views)
