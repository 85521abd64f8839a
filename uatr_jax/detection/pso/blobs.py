"""From a fused map to boxes, as array operations that a whole swarm can run at once."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

Boxes = Float[Array, "*b 4"]
"""`xmin, ymin, xmax, ymax`, as shares of the scene's sides."""


def _run(mass: Float[Array, "g *b"]) -> Bool[Array, "g *b"]:
    """The heaviest unbroken stretch of rows or columns."""
    places = jnp.arange(len(mass)).reshape(-1, *[1] * (mass.ndim - 1))
    seed, empty = mass.argmax(0), mass <= 0
    first = jnp.where(empty & (places < seed), places, -1).max(0)
    last = jnp.where(empty & (places > seed), places, len(mass)).min(0)
    return (places > first) & (places < last)


def _span(mass: Float[Array, "g *b"], trim: Array) -> tuple[Array, Array]:
    """Where the share `trim` of the mass lies before, and where it lies after."""
    total = jnp.tensordot(np.tri(len(mass), dtype=np.float32), mass, 1, precision="highest")

    def reach(share: Array) -> Array:
        return ((share * total[-1] - total + mass) / jnp.maximum(mass, 1e-9)).clip(0, 1).mean(0)

    return reach(trim), reach(1 - trim)


def _strongest(mass: Float[Array, "h w *b"], trim: Array, grow: Array) -> tuple[Boxes, Array]:
    """The box of the heaviest cluster of `mass`, and which cells it took.

    Cutting at empty columns and rows in turn stands in for labelling connected pixels.
    """
    columns = _run(mass.sum(0))
    rows = _run(by_row := (mass * columns).sum(1))
    columns &= _run(by_column := (mass * rows[:, None]).sum(0) * columns)
    (left, right), (top, bottom) = _span(by_column * columns, trim), _span(by_row * rows, trim)
    wider, taller = grow * (right - left), grow * (bottom - top)
    box = jnp.stack([left - wider, top - taller, right + wider, bottom + taller], axis=-1)
    return box.clip(0, 1), rows[:, None] & columns


class Blobs(NamedTuple):
    boxes: Float[Array, "blobs particles 4"]
    mass: Float[Array, "blobs particles"]
    """0 once no blob is left."""
    peak: Float[Array, "blobs particles"]


def fuse(
    maps: Float[Array, "h w k"], positions: Float[Array, "particles k+3"]
) -> Float[Array, "h w particles"]:
    """A particle is a weight for each map, then a `level`, a `trim` and a `grow`."""
    return jnp.matmul(maps, positions[:, :-3].T, precision="highest")


def find(
    maps: Float[Array, "h w k"], positions: Float[Array, "particles k+3"], count: int
) -> Blobs:
    """The `count` heaviest clusters above the share `level` of the fused map's peak."""
    fused, (level, trim, grow) = fuse(maps, positions), positions[:, -3:].T

    def take(mass: Array, _: None) -> tuple[Array, Blobs]:
        box, cells = _strongest(mass, trim, grow)
        own = mass * cells
        return mass - own, Blobs(box, own.mean((0, 1)), own.max((0, 1)))

    mass = jnp.maximum(fused - level * fused.max((0, 1)), 0)
    return jax.lax.scan(take, mass, length=count, unroll=count == 1)[1]
