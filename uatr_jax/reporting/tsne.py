"""Exact t-SNE (van der Maaten and Hinton 2008), for the thousand points at most that a run keeps.

At that size a few passes over whole matrices are several times faster than scikit-learn's tree,
and a sweep draws a layout for every run.
"""

import numpy as np
from jaxtyping import Float

Pairs = Float[np.ndarray, "n n"]
Layout = Float[np.ndarray, "n 2"]

PERPLEXITY = 30
BISECTIONS = 16
# Steps, exaggeration and momentum: the first phase gathers the clusters, the second spreads them.
PHASES = ((50, 12.0, 0.5), (150, 1.0, 0.8))


def _affinities(points: Float[np.ndarray, "n d"]) -> Pairs:
    """Eqs. 1 and 7, with the width of each point's Gaussian found by bisection of its logarithm."""
    count, norms = len(points), np.square(points).sum(1)
    perplexity = min(PERPLEXITY, (count - 1) / 3)
    distances = norms[:, None] - 2 * points @ points.T + norms
    np.fill_diagonal(distances, np.inf)
    reach = min(3 * PERPLEXITY, count - 1)  # Points beyond these have next to no weight.
    neighbours = np.argpartition(distances, reach - 1)[:, :reach]
    near = np.take_along_axis(distances, neighbours, 1)
    near -= near.min(1, keepdims=True)
    near /= near.mean(1, keepdims=True) + 1e-30
    log_sharpness = np.zeros((count, 1))
    for halvings in range(BISECTIONS):
        energies = near * np.exp(log_sharpness)
        weights = np.exp(-energies)
        total = weights.sum(1, keepdims=True)
        entropy = np.log(total) + (weights * energies).sum(1, keepdims=True) / total
        log_sharpness += np.sign(entropy - np.log(perplexity)) * 8 / 2**halvings
    conditional = np.zeros((count, count), np.float32)
    np.put_along_axis(conditional, neighbours, weights / total, 1)
    return (conditional + conditional.T) / (2 * count)


def _gradient(affinities: Pairs, layout: Layout, kernel: Pairs, forces: Pairs) -> Layout:
    """Eq. 5. `kernel` and `forces` are room to work in."""
    norms = np.square(layout).sum(1, keepdims=True)
    ones = np.ones_like(norms)
    # One product gives 1 + the squared distances.
    np.matmul(np.hstack([layout, norms + 1, ones]), np.hstack([-2 * layout, ones, norms]).T, kernel)
    np.reciprocal(kernel, kernel)
    np.fill_diagonal(kernel, 0)
    np.multiply(kernel, -1 / (kernel @ ones).sum(), forces)
    forces += affinities
    forces *= kernel
    pulled, total = np.hsplit(forces @ np.hstack([layout, ones]), [2])
    return 4 * (total * layout - pulled)


def lay_out(points: Float[np.ndarray, "n d"]) -> Layout:
    """A place in the plane for each of four or more points, near those of its neighbours."""
    affinities = _affinities(points - points.mean(0, np.float64))
    layout = 1e-4 * np.random.default_rng(0).standard_normal((len(points), 2), np.float32)
    kernel, forces = np.empty_like(affinities), np.empty_like(affinities)
    for steps, exaggeration, momentum in PHASES:
        wanted, rate = exaggeration * affinities, len(points) / (4 * exaggeration)
        velocity, gains = np.zeros_like(layout), np.ones_like(layout)
        for _ in range(steps):
            gradient = _gradient(wanted, layout, kernel, forces)
            gains = np.where(velocity * gradient < 0, gains + 0.2, gains * 0.8).clip(0.01)
            velocity = momentum * velocity - rate * gains * gradient
            layout += velocity - layout.mean(0)
        layout /= min(layout.std(), 1)  # Points that form no clusters have all but met.
    return layout
