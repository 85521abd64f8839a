"""Fits a detector to scenes and their boxes: Canny's thresholds, the fusion, then the scores."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from uatr_jax.detection import scoring
from uatr_jax.detection.boxes import overlap, padded
from uatr_jax.detection.pso import blobs, cues
from uatr_jax.detection.pso.detector import PsoDetector, candidates
from uatr_jax.detection.swarm import Minimum, Swarm
from uatr_jax.frontends.blur import gaussian
from uatr_jax.process import side_effects

Truth = Sequence[Float[np.ndarray, "targets 4"]]

CANNY_SWARM, CANNY_SCENES = Swarm(particles=8, iterations=12), 64
# Of `level`, `trim` and `grow`: where the search starts, and its bounds.
SHAPE = np.array([(0.35, 0.01, 0.05), (0, 0.001, -0.1), (0.9, 0.15, 0.5)])
# How far a weight may move from its least-squares value, the largest of which is 1.
WEIGHT_REACH, RIDGE = 0.4, 0.02
MOST_FITTED_BLOBS = 4
SOFTNESS = 0.1


def _masks(truth: Truth, shape: tuple[int, ...]) -> Float[np.ndarray, "scenes h w"]:
    """Where the boxes are, with a mean of 0 and a deviation of 1 in each scene."""
    masks = np.zeros((len(truth), *shape), np.float32)
    for mask, boxes in zip(masks, truth, strict=True):
        for left, top, right, bottom in (boxes * (shape[::-1] * 2)).round().astype(int):
            mask[top : max(bottom, top + 1), left : max(right, left + 1)] = 1
    masks -= masks.mean((1, 2), keepdims=True)
    return masks / (masks.std((1, 2), keepdims=True) + 1e-6)


def _thresholds(position: Array) -> Array:
    """The high threshold is searched as a multiple of the low, so it cannot fall below."""
    return position[0] * jnp.stack([1, position[1]])


def _canny_misfit(positions: Array, strengths: Array, masks: Array) -> Array:
    """Less the mean correlation between the density of edges and the boxes."""

    def of_scene(scene: tuple[Array, Array]) -> Array:
        density = jax.vmap(lambda one: cues.edge_density(scene[0], _thresholds(one)))(positions)
        density = gaussian(density, cues.BLURS[1])
        return (density * scene[1]).mean((1, 2)) / (density.std((1, 2)) + 1e-6)

    return -jax.lax.map(of_scene, (strengths, masks)).mean(0)


def fit_canny(scenes: Float[np.ndarray, "n h w 3"], truth: Truth, seed: int) -> np.ndarray:
    strength = jax.jit(lambda scene: cues.edge_strength(cues.preprocess(scene)))
    strengths = np.stack([strength(scene) for scene in scenes])
    masks = _masks(truth, tuple(side // cues.CELL for side in strengths.shape[1:]))
    best = CANNY_SWARM.minimise(_canny_misfit, [0.2, 1], [3, 4], strengths, masks, seed=seed)
    return np.asarray(_thresholds(best.position))


@functools.cache
def soft_miss(count: int) -> Callable[[Array, Array, Array], Array]:
    """The swarm's fitness: 1 - F1 of `count` boxes a scene, with the step at 0.5 softened."""

    def fitness(positions: Array, maps: Array, targets: Array) -> Array:
        def of_scene(scene: tuple[Array, Array]) -> tuple[Array, Array]:
            boxes, mass, _ = blobs.find(scene[0], positions, count)
            overlaps = overlap(boxes[:, :, None], scene[1]).max(0)
            hits = jax.nn.sigmoid((overlaps - scoring.LEAST_OVERLAP) / SOFTNESS) * (overlaps > 0)
            return hits.sum(-1), (mass > 0).sum(0)

        hits, boxes = jax.lax.map(of_scene, (maps, targets))
        return 1 - 2 * hits.sum(0) / (boxes.sum(0) + (targets[..., 2] > 0).sum())

    return fitness


class Fusion:
    """Searches for weights over the cues of a set of training scenes."""

    def __init__(self, measured: Sequence[cues.Cues], truth: Truth) -> None:
        maps = np.stack([one.maps for one in measured])
        cells = maps.reshape(-1, maps.shape[-1])
        self._gram = cells.T @ cells / len(cells)
        self._towards_boxes = _masks(truth, maps.shape[1:3]).ravel() @ cells / len(cells)
        self._scenes = jax.device_put((maps, padded(truth)))
        usual = np.percentile([len(boxes) for boxes in truth], 90, method="higher")
        self._fitness = soft_miss(int(np.clip(usual, 1, MOST_FITTED_BLOBS)))

    def search(self, swarm: Swarm, chosen: Sequence[str], equal: bool, seed: int) -> Minimum:
        """Weights stay `equal`, or start around the least-squares fit of the cues to the boxes."""
        used = np.repeat(np.isin(cues.CUES, chosen), len(cues.BLURS))
        weights, reach = used.astype(float), WEIGHT_REACH * used * (not equal)
        if not equal:
            gram = self._gram[np.ix_(used, used)] + RIDGE * np.eye(used.sum())
            weights[used] = np.linalg.solve(gram, self._towards_boxes[used])
            weights /= np.abs(weights).max() + 1e-12
        centre, low, high = np.hstack([[weights, weights - reach, weights + reach], SHAPE])
        spread = np.random.default_rng(seed).normal(0, 0.1, (swarm.particles, len(centre)))
        spread[0] = 0
        start = centre + spread * (high - low)
        return swarm.minimise(self._fitness, low, high, *self._scenes, seed=seed, start=start)


def fit_scores(
    canny: np.ndarray,
    position: np.ndarray,
    most_boxes: int,
    measured: Sequence[cues.Cues],
    truth: Truth,
) -> PsoDetector:
    """Learns which candidates are right, and the least score that gives the best F1."""
    with side_effects.undone():
        from sklearn.linear_model import LogisticRegression  # Would delay every run's first step.

    found = [candidates(one, position, most_boxes) for one in measured]
    hits = scoring.hits_in([boxes for boxes, _ in found], truth)
    traits = np.vstack([own for _, own in found]).astype(float)
    mean, std = traits.mean(0), traits.std(0) + 1e-3
    # An average box that is right and one that is wrong, in case the real ones are all alike.
    scaled = np.vstack([(traits - mean) / std, np.zeros((2, len(mean)))])
    # The same fit as with `C=0.3`. scikit-learn 1.10 renames that argument, and 1.9 lacks the new.
    weights = np.full(len(scaled), 0.3)
    model = LogisticRegression(max_iter=1000).fit(scaled, [*hits, False, True], weights)
    slope = model.coef_[0] / std
    detector = PsoDetector(
        canny, position, np.append(slope, model.intercept_ - slope @ mean), 0.0, most_boxes
    )
    ranked = scoring.curve(model.predict_proba(scaled[:-2])[:, 1], hits, sum(map(len, truth)))
    # Halfway to the next score, so that the box that set it is safely in.
    least = np.append(ranked.scores, 0)[ranked.f1.argmax() :][:2].mean()
    return dataclasses.replace(detector, least_score=float(least))
