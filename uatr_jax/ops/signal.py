"""The steps of a front end whose best form depends on the platform."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from uatr_jax.ops import platform


def frames(
    wave: Float[Array, " samples"], length: int, hop: int, lead: int, count: int
) -> Float[Array, "count length"]:
    """`count` frames, the first starting `lead` samples early, with zeros outside the clip."""
    padded = jnp.pad(wave, (lead, max((count - 1) * hop + length - lead - len(wave), 0)))
    if platform.name() == "portable":  # jax2onnx cannot gather slices that overlap.
        return jnp.take(padded, hop * jnp.arange(count)[:, None] + jnp.arange(length), mode="clip")
    return jax.lax.gather(
        padded,
        hop * np.arange(count, dtype=np.int32)[:, None],
        jax.lax.GatherDimensionNumbers((1,), (), (0,)),
        (length,),
        mode="promise_in_bounds",
    )


def largest(values: Float[Array, "frames bins"], count: int) -> Float[Array, "count frames"]:
    """Each frame's largest values, in falling order.

    On CPU, inserting bin after bin into every frame's ranking is far faster than `lax.top_k`.
    """
    if platform.name() != "cpu":
        return jax.lax.top_k(values, count)[0].T

    def insert(ranked: Array, row: Array) -> tuple[Array, None]:
        above = jnp.pad(ranked[:-1], [(1, 0), (0, 0)], constant_values=jnp.inf)
        return jnp.maximum(ranked, jnp.minimum(above, row)), None

    return jax.lax.scan(insert, jnp.full((count, len(values)), -jnp.inf), values.T)[0]


def import_compiling(name: str) -> None:
    """Imports a module that compiles into Numba's cache, even if that is damaged or read-only."""
    from uatr_jax.ops.cpu import compiling  # Imports Numba, as that module is about to.

    compiling.import_mending_cache(name)
