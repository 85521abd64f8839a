"""Many small arrays as one, and back. XLA would compile a program for each of them."""

import math
from collections.abc import Sequence

import numpy as np
from jax import Array

from uatr_jax.ops import reference
from uatr_jax.ops.cpu.ffi import operand, plan_start, result
from uatr_jax.ops.cpu.launch import launch
from uatr_jax.ops.cpu.simd import LANES, Pointer, at, load_some, store_some
from uatr_jax.ops.op import Op


def copy_pieces(frame: Pointer, task: int) -> None:
    """The plan says whether to join, then has the number of pieces and their sizes."""
    plan = plan_start(frame)
    whole = result(frame, 0) if plan[0] else operand(frame, 0)
    for index in range(plan[1] if task == 0 else 0):
        size = np.int64(plan[index + 2])
        source, target = (
            (operand(frame, index), whole) if plan[0] else (whole, result(frame, index))
        )
        for start in range(0, size, LANES):
            store_some(target, start, size - start, load_some(source, start, size - start))
        whole = at(whole, size)


def _join(arrays: Sequence[Array]) -> Array:
    sizes = [array.size for array in arrays]
    return launch("join.copy_pieces", 1, [1, len(sizes), *sizes], arrays, [(sum(sizes),)])[0]


def _split(shapes: Sequence[tuple[int, ...]], joined: Array) -> list[Array]:
    return launch(
        "join.copy_pieces", 1, [0, len(shapes), *map(math.prod, shapes)], [joined], shapes
    )


join = Op(reference=reference.join, fits=lambda _: True, compute=_join)
split = Op(
    reference=reference.split,
    settings=1,
    fits=lambda shapes, joined: joined.shape == (sum(map(math.prod, shapes)),),
    compute=_split,
)
