"""A convolution as a JAX function, with its gradients."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uatr_jax.kernels.conv_loops import CHUNK, Plan
from uatr_jax.kernels.geometry import Geometry
from uatr_jax.kernels.launch import Kind, launch
from uatr_jax.kernels.simd import LANES, MOST_VECTORS, ROWS

# Enough tasks to share out evenly, each worth waking a thread for. The number of threads plays no
# part, so that sums are rounded alike on any number of cores.
TASKS, TASK_MULTIPLY_ADDS = 32, 1_000_000
# The weight gradient has a copy for each part of the pixels, and one thread adds them up.
MOST_PARTIAL_FLOATS = 150_000


def is_narrow(geometry: Geometry, inputs: int, outputs: int) -> bool:
    """Whether groups keep their width, and a whole number of them fill a register."""
    width = inputs // geometry.groups
    return geometry.groups > 1 and inputs == outputs and width <= 8 and LANES % width == 0


def _tables(
    geometry: Geometry, source: tuple[int, ...], target: tuple[int, ...], transposed: bool
) -> list[np.ndarray]:
    tables = []
    for axis, (taps, (before, _)) in enumerate(
        zip(geometry.size, geometry.padding, strict=True), 1
    ):
        outputs, shifts = (
            np.arange(target[axis])[:, None],
            geometry.dilation * np.arange(taps) - before,
        )
        inputs, between = outputs * geometry.stride + shifts, np.array(0)
        if transposed:
            if axis == 2:  # Columns that use the same taps go together, so a tile skips the rest.
                outputs = outputs[np.argsort(outputs[:, 0] % geometry.stride, kind="stable")]
            inputs, between = np.divmod(outputs - shifts, geometry.stride)
        inside = (between == 0) & (inputs >= 0) & (inputs < source[axis])
        offsets = np.where(inside, inputs * math.prod(source[axis + 1 :]), -1)
        tables.append(np.hstack([outputs * math.prod(target[axis + 1 :]), offsets]))
    return [table.astype(np.int32) for table in tables]


def _prepare(
    geometry: Geometry,
    source: tuple[int, ...],
    target: tuple[int, ...],
    transposed: bool = False,
    most_parts: int = TASKS,
) -> tuple[Plan, int, list[np.ndarray]]:
    """The plan, the number of parts that it cuts the pixels into, and the tables."""
    rows, columns = _tables(geometry, source, target, transposed)
    narrow = is_narrow(geometry, source[3], target[3])
    groups = 1 if narrow else geometry.groups
    inputs, outputs = source[3] // geometry.groups, target[3] // groups
    plain = geometry.groups == geometry.dilation == 1 and not transposed
    if inputs < ROWS and plain and (columns >= 0).all():
        # Few channels, as in a stem: the taps of a row lie side by side, so count as one.
        inputs, columns = inputs * geometry.size[1], columns[:, :2].copy()
    needed = -(-outputs // LANES)
    # The widest block, unless a narrower one would compute much less padding.
    fits_widest = -needed % MOST_VECTORS <= max(needed // 10, -needed % (MOST_VECTORS - 1))
    vectors = min(needed, MOST_VECTORS if fits_widest else MOST_VECTORS - 1)
    blocks, pixels = -(-needed // vectors), math.prod(target[:3])
    taps = rows.shape[1] - 1, columns.shape[1] - 1
    work = pixels * groups * needed * LANES * (math.prod(taps) * inputs + 24)
    tasks = int(np.clip(work // TASK_MULTIPLY_ADDS, 1, TASKS))
    pixels_per_task = CHUNK * math.ceil(pixels / CHUNK / min(tasks, most_parts))
    parts = -(-pixels // pixels_per_task)
    plan = Plan(
        pixels=pixels,
        rows=target[1],
        columns=target[2],
        row_taps=taps[0],
        column_taps=taps[1],
        input_floats=math.prod(source[1:]),
        output_floats=math.prod(target[1:]),
        narrow=narrow,
        groups=groups,
        inputs=inputs,
        outputs=outputs,
        blocks=blocks,
        vectors=vectors,
        pixels_per_task=pixels_per_task,
        block_shares=int(np.clip(tasks // parts, 1, groups * blocks)),
        transposed=transposed and not narrow,
    )
    return plan, parts, [rows, columns, np.zeros(max(source[3], inputs), np.float32)]


def _apply(
    geometry: Geometry, x: Array, kernel: Array, target: tuple[int, ...], transposed: bool
) -> Array:
    plan, parts, tables = _prepare(geometry, x.shape, target, transposed)
    if transposed and plan.narrow:
        by_group = kernel.reshape(*kernel.shape[:3], -1, plan.inputs)
        kernel = by_group.swapaxes(2, 4).reshape(kernel.shape)
    blocks = plan.groups * plan.blocks
    shape = (blocks, plan.row_taps * plan.column_taps * plan.inputs, plan.vectors * LANES)
    [panels] = launch(Kind.PACK, blocks, plan, [kernel], [shape])
    return launch(Kind.CONVOLVE, parts * plan.block_shares, plan, [x, panels, *tables], [target])[0]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _convolve(geometry: Geometry, x: Array, kernel: Array) -> Array:
    return _apply(geometry, x, kernel, (len(x), *geometry.outputs(x.shape), kernel.shape[3]), False)


def _gradients(geometry: Geometry, saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernel = saved
    most_parts = max(MOST_PARTIAL_FLOATS // kernel.size, 1)
    plan, parts, tables = _prepare(geometry, x.shape, dy.shape, most_parts=most_parts)
    shape, tasks = (parts, *kernel.shape) if parts > 1 else kernel.shape, parts * plan.block_shares
    [dkernel] = launch(
        Kind.WEIGHT_GRADIENT, tasks, plan, [x, dy, *tables], [shape], summed=parts > 1
    )
    return _apply(geometry, dy, kernel, x.shape, True), dkernel


_convolve.defvjp(
    lambda geometry, x, kernel: (_convolve(geometry, x, kernel), (x, kernel)), _gradients
)


@functools.partial(jax.jit, static_argnums=0)  # Layers of one shape are traced once.
def convolve(geometry: Geometry, x: Array, kernel: Array) -> Array:
    if x.shape[3] < ROWS and geometry.groups == 1:  # Padded beforehand, for the sake of `_prepare`.
        x, geometry = jnp.pad(x, [(0, 0), *geometry.padding, (0, 0)]), geometry.unpadded()
    return _convolve(geometry, x, kernel)
