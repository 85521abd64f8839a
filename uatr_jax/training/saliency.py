"""Saliency by occlusion: how far a decision falls when some of the features are hidden.

Unlike a gradient, this needs only the scoring program, which a run has compiled already.
"""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Bool, Float

from uatr_jax.data.features import Features, spread_sample
from uatr_jax.training.evaluating import Evaluation, Trained

# Two examples' occlusions fit in one chunk of features, and in a whole number of usual batches.
BANDS, SPANS, PATCHES_A_SIDE, STRETCHES, EXAMPLES_AT_ONCE = 23, 7, 5, 31, 2
FILLING_SAMPLE = 64

Masks = Bool[np.ndarray, "masks *cells"]


def _windows(cells: int, count: int) -> Masks:
    """Each overlaps the next by half. A short axis gets a window for each cell."""
    if cells <= count + 1:
        return np.eye(cells, dtype=bool)
    edges, places = np.linspace(0, cells, count + 2).round()[:, None], np.arange(cells)
    return (edges[:-2] <= places) & (places < edges[2:])


def _families(shape: tuple[int, ...], is_image: bool) -> list[Masks]:
    """A tone lasts a whole clip, and a patch of it would not be missed, so sound loses stripes."""
    if len(shape) < 3:
        return [_windows(shape[0], STRETCHES)]
    height, width = shape[:2]
    if is_image:
        sides = itertools.product(_windows(height, PATCHES_A_SIDE), _windows(width, PATCHES_A_SIDE))
        return [np.array([np.outer(*pair) for pair in sides])]
    bands, spans = _windows(height, BANDS)[:, :, None], _windows(width, SPANS)[:, None]
    return [bands.repeat(width, 2), spans.repeat(height, 1)]


def _map(families: Sequence[Masks], falls: Float[np.ndarray, " masks"]) -> np.ndarray:
    """A mask's fall is shared among its cells. A second family adds only how its falls differ."""
    maps, starts = [], np.cumsum([len(masks) for masks in families])[:-1]
    for masks, own in zip(families, np.split(falls, starts), strict=True):
        flat = masks.reshape(len(masks), -1)
        maps.append(((own / flat.sum(1)) @ flat / flat.sum(0)).reshape(masks.shape[1:]))
    return maps[0] + sum(own - own.mean() for own in maps[1:])


def _filling(trained: Trained) -> np.ndarray:
    """The training set's mean, which the network sees as about zero."""
    sample = trained.features.take(spread_sample(trained.split.rows("train"), FILLING_SAMPLE))
    return sample.mean(0).mean(trained.frontend.scaled_over, keepdims=True)


def _occluded_logits(
    trained: Trained, features: np.ndarray, masks: Masks, filling: np.ndarray
) -> Float[np.ndarray, "examples masks classes"]:
    hidden = masks.reshape(*masks.shape, *[1] * (features.ndim - masks.ndim))

    def read(rows: np.ndarray) -> np.ndarray:
        example, mask = np.divmod(rows, len(masks))
        return np.where(hidden[mask], filling, features[example])

    count, labels = len(features) * len(masks), trained.dataset.labels
    occluded = Features(read, count, None, trained.features.layout, "host")
    any_labels = np.zeros((count, *labels.shape[1:]), labels.dtype)  # Only the loss reads them.
    evaluate: Callable[..., Evaluation[np.ndarray]] = trained.evaluate
    # Test-time augmentation would multiply the cost by its views.
    found = evaluate(occluded, np.arange(count), any_labels, final=False)
    return found.logits.astype(float).reshape(len(features), len(masks), -1)


def by_occlusion(
    trained: Trained,
    features: Float[np.ndarray, "examples *shape"],
    contrasts: Float[np.ndarray, "examples classes"],
) -> Float[np.ndarray, "examples *cells"]:
    """What each cell adds to `logits @ contrast`. The channels of a cell are hidden together."""
    families = _families(features.shape[1:], trained.frontend.medium == "image")
    masks = np.concatenate([np.zeros_like(families[0][:1]), *families])
    maps = np.empty((len(features), *masks.shape[1:]), np.float32)
    filling = _filling(trained) if len(features) else np.empty(0)
    for start in range(0, len(features), EXAMPLES_AT_ONCE):
        logits = _occluded_logits(
            trained, features[start : start + EXAMPLES_AT_ONCE], masks, filling
        )
        for place, own in enumerate(logits, start):
            decisions = own @ contrasts[place]
            maps[place] = _map(families, decisions[0] - decisions[1:])
    return maps
