"""From a box for every cell to one for every target, in plain operations that ONNX has too."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from uatr_jax.detection.boxes import overlap
from uatr_jax.detection.learned.network import Cells

# Below this a cell gives no candidate.
LEAST_SCORE = 0.05
# A box gives way to a better one that it overlaps so much, and votes on one that it overlaps more.
SUPPRESSING_OVERLAP, VOTING_OVERLAP = 0.3, 0.5


class Detections(NamedTuple):
    """A row for each cell. Its score is 0 unless it gives a candidate."""

    boxes: Float[Array, "*b cells 4"]
    scores: Float[Array, "*b cells"]
    class_scores: Float[Array, "*b cells classes"]


def decode(cells: Cells) -> Detections:
    """Fast NMS (Bolya et al. 2019), with box voting (Gidaris and Komodakis 2015)."""
    boxes, scores = cells.boxes.clip(0, 1), jax.nn.sigmoid(cells.objectness)
    overlaps = overlap(boxes[:, :, None], boxes[:, None])
    own, others = scores[:, :, None], scores[:, None]
    places = jnp.arange(scores.shape[1])
    is_better = (others > own) | ((others == own) & (places < places[:, None]))
    beaten = jnp.where(is_better, overlaps, 0).max(2) > SUPPRESSING_OVERLAP
    votes = jnp.where(overlaps >= VOTING_OVERLAP, others**4, 0)
    votes /= votes.sum(2, keepdims=True) + 1e-20
    with jax.default_matmul_precision("highest"):
        voted, classes = votes @ boxes, votes @ jax.nn.softmax(cells.logits)
    is_candidate = (scores >= LEAST_SCORE) & ~beaten
    return Detections(voted, jnp.where(is_candidate, scores, 0), classes)
