"""Many small arrays as one, and back. XLA would compile a program for each of them."""

import math
from collections.abc import Sequence

from jax import Array

from uatr_jax.kernels.launch import Kind, launch


def join(arrays: Sequence[Array]) -> Array:
    sizes = [array.size for array in arrays]
    return launch(Kind.JOIN, 1, [len(sizes), *sizes], arrays, [(sum(sizes),)])[0]


def split(joined: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    return launch(Kind.SPLIT, 1, [len(shapes), *map(math.prod, shapes)], [joined], shapes)
