"""Many small arrays as one, and back, where a compiler is slow to take them one by one."""

from collections.abc import Sequence

from jax import Array

from uatr_jax.ops import cpu


def pays(arrays: Sequence[Array]) -> bool:
    """Whether to `join` these. Only then may `join` and `split` be called."""
    return cpu.usable(*arrays)


def join(arrays: Sequence[Array]) -> Array:
    return cpu.kernels("join").join(arrays)


def split(shapes: tuple[tuple[int, ...], ...], joined: Array) -> list[Array]:
    return cpu.kernels("join").split(shapes, joined)
