"""What the learned detector minimises: its boxes' misfit, its scores' and its classes'."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from uatr_jax.detection.boxes import area, centres, overlap, share_inside, shared_area, sides
from uatr_jax.detection.learned.network import Cells
from uatr_jax.objectives import Result, TrainingModel
from uatr_jax.types import Batch

# The cells that answer for a target lie in a Gaussian whose deviation is this share of its sides.
SPREAD, LEAST_NEARNESS = 1 / 6, 0.3
BOX_WEIGHT, CLASS_WEIGHT, BACKGROUND_WEIGHT = 2.0, 0.5, 0.25


class Labels(NamedTuple):
    """A scene's `Targets`, filled up with boxes of no area."""

    boxes: Float[Array, "*b targets 4"]
    classes: Int[Array, "*b targets"]
    unsure: Float[Array, "*b others 4"]


def generalised_overlap(a: Array, b: Array) -> Array:
    """GIoU (Rezatofighi et al. 2019), which has a gradient for boxes that do not touch."""
    hull = jnp.concatenate([jnp.minimum(a, b)[..., :2], jnp.maximum(a, b)[..., 2:]], axis=-1)
    union = area(a) + area(b) - shared_area(a, b)
    return overlap(a, b) - 1 + union / area(hull).clip(1e-12)


def assign(boxes: Array, cells: np.ndarray) -> tuple[Int[Array, " cells"], Float[Array, " cells"]]:
    """Each cell's target, and its weight. A target's weights add up to 1, whatever its size."""
    cell_side = 2 * cells[0]
    deviations = jnp.maximum(SPREAD * sides(boxes), cell_side / 2)
    distances = (((cells[:, None] - centres(boxes)) / deviations) ** 2).sum(-1)
    nearness = jnp.exp((distances.min(0) - distances) / 2) * (area(boxes) > 0)
    owner = nearness.argmax(1)
    owned = jnp.where(nearness >= LEAST_NEARNESS, nearness, 0) * jax.nn.one_hot(owner, len(boxes))
    return owner, (owned / owned.sum(0).clip(1e-6)).sum(1)


def losses_of(found: Cells, labels: Labels) -> dict[str, Array]:
    owner, weights = assign(labels.boxes, found.centres)
    misfit = 1 - generalised_overlap(found.boxes, labels.boxes[owner])
    naming = optax.softmax_cross_entropy_with_integer_labels(found.logits, labels.classes[owner])

    # Varifocal loss (Zhang et al. 2021): the score learns the box's overlap with its target.
    boxes = jax.lax.stop_gradient(found.boxes)
    is_owned = weights > 0
    quality = jnp.where(is_owned, overlap(boxes, labels.boxes[owner]), 0)
    # A sound box is no false alarm, since it is merged with the best one. Nor is an unsure one.
    is_sound = overlap(boxes[:, None], labels.boxes).max(1) >= 0.5
    is_unsure = share_inside(boxes[:, None], labels.unsure).max(1) >= 0.5
    as_background = jax.nn.sigmoid(found.objectness) ** 2 * ~(is_owned | is_sound | is_unsure)
    scoring = optax.sigmoid_binary_cross_entropy(found.objectness, quality)
    return {
        "box_loss": weights @ misfit,
        "class_loss": weights @ naming,
        "score_loss": (weights + BACKGROUND_WEIGHT * as_background) @ scoring,
    }


def detection(model: TrainingModel, batch: Batch, key: Array, progress: Array) -> Result:
    """Each loss is a sum over a scene's targets, so an empty scene has only that of its scores."""
    found: Any = model(batch.inputs)

    def of_scene(boxes: Array, objectness: Array, logits: Array, labels: Labels) -> Any:
        return losses_of(Cells(boxes, objectness, logits, found.centres), labels)

    by_scene = jax.vmap(of_scene)(found.boxes, found.objectness, found.logits, batch.labels)
    losses = {name: own.mean() for name, own in by_scene.items()}
    total = BOX_WEIGHT * losses["box_loss"] + CLASS_WEIGHT * losses["class_loss"]
    return total + losses["score_loss"], losses
