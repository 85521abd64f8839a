import jax.numpy as jnp
import numpy as np
import pytest

from uatr_jax.detection.swarm import Swarm


def sphere(x, centre=0.0):
    return ((x - centre) ** 2).sum(1)


def rosenbrock(x):
    return (100 * (x[:, 1:] - x[:, :-1] ** 2) ** 2 + (1 - x[:, :-1]) ** 2).sum(1)


def rastrigin(x):
    return (x**2 + 10 - 10 * jnp.cos(2 * np.pi * x)).sum(1)


@pytest.mark.parametrize("neighbours", [0, 2])
@pytest.mark.parametrize(
    ("function", "best"), [(sphere, [0] * 10), (rosenbrock, [1, 1]), (rastrigin, [0] * 3)]
)
def test_the_swarm_finds_the_minimum_of_a_standard_function(function, best, neighbours):
    for seed in range(3):
        swarm = Swarm(particles=60, iterations=400, neighbours=neighbours)
        found = swarm.minimise(function, np.full(len(best), -4), 6, seed=seed)
        np.testing.assert_allclose(found.position, best, atol=0.02)
        assert (np.diff(found.history) <= 0).all()
        assert float(found.value) == pytest.approx(function(found.position[None]).item(), abs=1e-5)


def test_bounds_hold_nan_loses_and_a_given_start_is_never_lost():
    swarm = Swarm(iterations=60)
    np.testing.assert_allclose(swarm.minimise(sphere, [-1, 2], [1, 2], 5.0).position, [1, 2])
    assert 0 <= swarm.minimise(lambda x: jnp.sqrt(x[:, 0]), [-9], [1]).value < 0.05
    needle = swarm.minimise(lambda x: (x[:, 0] != 0.25) * 1.0, [0], [1], start=[0.25])
    assert needle.position == 0.25


def test_news_spreads_more_slowly_through_a_ring():
    global_, ring = (
        Swarm(iterations=60, neighbours=n).minimise(sphere, [-4] * 20, 6) for n in (0, 1)
    )
    assert global_.value < ring.value / 3
