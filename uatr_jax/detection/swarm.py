"""Particle swarm minimisation (the PSO paper's Eqs. 1-6), compiled as one loop."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

Positions = Float[Array, "particles d"]


class Minimum(NamedTuple):
    position: Float[Array, " d"]
    value: Float[Array, ""]
    history: Float[Array, " iterations"]
    """The best value after each iteration."""


class _Flock(NamedTuple):
    position: Positions
    velocity: Positions
    best_position: Positions
    best_value: Float[Array, " particles"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Swarm:
    """A particle swarm optimiser, for any function that JAX can compile.

    Args:
        particles: the size of the swarm.
        iterations: how many times each particle moves.
        neighbours: a particle follows the best of this many on each side of it in a ring. At 0 it
            follows the best of all.
        inertia: the first and the last inertia, between which it falls linearly.
        own_pull: the pull towards a particle's own best position.
        social_pull: the pull towards the best position of those that it follows.
        top_speed: the longest move, as a share of each axis's range.

    Example:
        >>> from uatr_jax.detection.swarm import Swarm
        >>> def bowl(positions):
        ...     return ((positions - 3) ** 2).sum(1)
        >>> best = Swarm(particles=20).minimise(bowl, low=[-10, -10], high=[10, 10])
        >>> np.round(best.position, 2).tolist()
        [3.0, 3.0]
    """

    particles: int = 40
    iterations: int = 100
    neighbours: int = 0
    inertia: tuple[float, float] = (0.9, 0.4)
    own_pull: float = 1.5
    social_pull: float = 1.5
    top_speed: float = 0.2

    def minimise(
        self,
        fitness: Callable[..., Float[Array, " particles"]],
        low: ArrayLike,
        high: ArrayLike,
        *arguments: Any,
        seed: int = 0,
        start: ArrayLike | None = None,
    ) -> Minimum:
        """Searches a box for the position with the least fitness. NaN counts as the worst.

        Args:
            fitness: a JAX function of `[particles, dimensions]` with a value for each particle.
            low: the least value of each dimension.
            high: the greatest value of each dimension.
            *arguments: further arrays, which `fitness` is given after the positions.
            seed: decides the random starts and moves.
            start: rows that replace the first of the random initial positions.

        Returns:
            The best `position`, its `value`, and the `history` of the best value by iteration.
        """
        low, high = np.broadcast_arrays(np.asarray(low, np.float32), np.asarray(high, np.float32))
        position = np.random.default_rng(seed).uniform(low, high, (self.particles, len(low)))
        if start is not None:
            given = np.atleast_2d(np.asarray(start))[: self.particles]
            position[: len(given)] = given.clip(low, high)
        return _search(self, fitness, position.astype(np.float32), low, high, seed, arguments)


def _leaders(swarm: Swarm, flock: _Flock) -> Positions:
    if not swarm.neighbours:
        return flock.best_position[flock.best_value.argmin()][None]
    own, reach = np.arange(swarm.particles), np.arange(-swarm.neighbours, swarm.neighbours + 1)
    closest = flock.best_value[(own[:, None] + reach) % swarm.particles].argmin(1)
    return flock.best_position[(own + closest - swarm.neighbours) % swarm.particles]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _search(
    swarm: Swarm,
    fitness: Callable[..., Array],
    start: Positions,
    low: Array,
    high: Array,
    seed: int,
    arguments: Any,
) -> Minimum:
    limit = swarm.top_speed * (high - low)
    # One draw for the whole search. Each step scrambles it, which costs a tenth of a new one.
    noise = jax.random.bits(jax.random.key(seed), (start.size + swarm.iterations,), jnp.uint32)
    by_particle, by_step = noise[: start.size].reshape(start.shape), noise[start.size :]

    def step(flock: _Flock, given: Any) -> tuple[_Flock, Array]:
        inertia, salt = given
        value = fitness(flock.position, *arguments)
        better = value < flock.best_value
        flock = flock._replace(
            best_position=jnp.where(better[:, None], flock.position, flock.best_position),
            best_value=jnp.where(better, value, flock.best_value),
        )
        bits = _scramble(by_particle + salt)
        own, social = (bits >> 16) / 2**16, (bits & 0xFFFF) / 2**16
        velocity = (
            inertia * flock.velocity
            + swarm.own_pull * own * (flock.best_position - flock.position)
            + swarm.social_pull * social * (_leaders(swarm, flock) - flock.position)
        ).clip(-limit, limit)
        position = (flock.position + velocity).clip(low, high)
        # A particle that meets a wall turns back, or the swarm would settle on it.
        velocity = jnp.where((position == low) | (position == high), -velocity / 2, velocity)
        return flock._replace(position=position, velocity=velocity), flock.best_value.min()

    flock = _Flock(start, jnp.zeros_like(start), start, jnp.full(swarm.particles, jnp.inf))
    inertias = np.linspace(*swarm.inertia, swarm.iterations, dtype=np.float32)
    flock, history = jax.lax.scan(step, flock, (inertias, by_step))
    return Minimum(flock.best_position[flock.best_value.argmin()], history[-1], history)


def _scramble(bits: Array) -> Array:
    """MurmurHash3's last stage, after which every bit depends on every other."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
