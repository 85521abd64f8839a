"""A fitted PSO detector: from a scene to scored boxes."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.special import expit

from uatr_jax.detection.boxes import Found
from uatr_jax.detection.pso import blobs, cues
from uatr_jax.process.threads import map_ahead


@functools.partial(jax.jit, static_argnums=2)
def _candidates(measured: cues.Cues, position: Array, count: int) -> tuple[Array, Array, Array]:
    boxes, mass, peak = (part[:, 0] for part in blobs.find(measured.maps, position[None], count))
    sides, strength = boxes[:, 2:] - boxes[:, :2], jnp.abs(position[:-3]).sum() + 1e-6
    area = sides.prod(-1) + 1e-4
    traits = [
        mass / (mass.sum() + 1e-12),
        peak / (peak.max() + 1e-12),
        peak / strength,
        mass / (area * peak + 1e-12),
        jnp.log(area),
        jnp.log(sides.min(-1) + 1e-2),
    ]
    scene = jnp.broadcast_to(measured.contrast, (count, len(measured.contrast)))
    return boxes, jnp.hstack([jnp.stack(traits, axis=1), scene]), mass > 0


def candidates(
    measured: cues.Cues, position: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Boxes, and the traits that their scores are read from."""
    boxes, traits, real = jax.device_get(_candidates(measured, position, count))
    return boxes[real], traits[real]


@dataclasses.dataclass(frozen=True)
class PsoDetector:
    canny: Float[np.ndarray, " 2"]
    position: Float[np.ndarray, " k+3"]
    """The swarm's best particle; see `blobs.fuse`."""
    scorer: Float[np.ndarray, " traits+1"]
    """A logistic regression for the chance that a box is right. The intercept is last."""
    least_score: float
    most_boxes: int

    def scored(self, measured: cues.Cues) -> Found:
        """Every candidate, best first."""
        boxes, traits = candidates(measured, self.position, int(self.most_boxes))
        scores = expit(traits @ self.scorer[:-1] + self.scorer[-1])
        return Found(boxes, scores, np.zeros(len(scores), int)).best_first()

    def __call__(self, scenes: Iterable[Float[np.ndarray, "h w 3"]]) -> Iterator[Found]:
        return map_ahead(lambda scene: self.scored(cues.measure(scene, self.canny)), scenes)
