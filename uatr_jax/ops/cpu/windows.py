"""Which inputs lie under each output pixel, for convolutions and pools alike.

They are found through two tables, one for each axis, so stride, dilation, padding and the
transposed convolution need no code of their own. A table's row holds the offset of an output,
then that of the input under each tap, which is negative where there is only padding.
"""

import math
from typing import NamedTuple

import numpy as np

from uatr_jax.ops.cpu.ffi import floats, integers, operand, operand_address
from uatr_jax.ops.cpu.simd import Pointer, address_of, at, kernel
from uatr_jax.ops.geometry import MOST_TAPS, Geometry

# Pixels whose pointers are worked out together, and then serve every block of channels.
CHUNK = 96
POINTERS = CHUNK * MOST_TAPS
# A kernel's first operands are the two tables and a pixel of zeros. Its own follow.
_ROWS, _COLUMNS, ZEROS, OWN = range(4)


class Plan(NamedTuple):
    pixels: int
    rows: int
    columns: int
    row_taps: int
    column_taps: int
    input_floats: int
    """In one image, as is `output_floats`."""
    output_floats: int
    pixels_per_task: int
    groups: int = 1
    inputs: int = 0
    """In one group, as are `outputs` and `blocks`."""
    outputs: int = 0
    blocks: int = 1
    block_shares: int = 1
    transposed: int = 0
    ending: int = 0
    activation: int = 0
    slabs: int = 1
    """Into which a weight gradient's rows are cut, as its columns are into `blocks`."""
    input_lines: int = 0
    """How much of the next chunk to ask for with each tile, as is `output_lines`."""
    output_lines: int = 0
    group_outputs: int = 0
    """Of the real groups, where the plan has them all as one."""


FIELDS = len(Plan._fields)


def tables(
    geometry: Geometry, source: tuple[int, ...], target: tuple[int, ...], transposed: bool = False
) -> list[np.ndarray]:
    made = []
    axes = zip(geometry.size, geometry.strides, geometry.dilations, geometry.padding, strict=True)
    for axis, (taps, stride, dilation, (before, _)) in enumerate(axes, 1):
        outputs = np.arange(target[axis])[:, None]
        shifts = dilation * np.arange(taps) - before
        inputs, between = outputs * stride + shifts, np.array(0)
        if transposed:
            if axis == 2:  # Columns that use the same taps go together, so a tile skips the rest.
                outputs = outputs[np.argsort(outputs[:, 0] % stride, kind="stable")]
            inputs, between = np.divmod(outputs - shifts, stride)
        inside = (between == 0) & (inputs >= 0) & (inputs < source[axis])
        offsets = np.where(inside, inputs * math.prod(source[axis + 1 :]), -1)
        made.append(np.hstack([outputs * math.prod(target[axis + 1 :]), offsets]).astype(np.int32))
    return [*made, np.zeros(source[3], np.float32)]


def plan_for(
    made: list[np.ndarray], source: tuple[int, ...], target: tuple[int, ...], pixels_per_task: int
) -> Plan:
    taps = (table.shape[1] - 1 for table in made[:2])
    sizes = math.prod(source[1:]), math.prod(target[1:])
    return Plan(math.prod(target[:3]), *target[1:3], *taps, *sizes, pixels_per_task)  # type: ignore[call-arg]


@kernel
def share(plan: Plan, task: int) -> tuple[int, int, int, int]:
    """A task's pixels and blocks, each as a start and a stop."""
    part, own = divmod(task, plan.block_shares)
    first, blocks = part * plan.pixels_per_task, plan.groups * plan.blocks * plan.slabs
    low, high = own * blocks // plan.block_shares, (own + 1) * blocks // plan.block_shares
    return first, min(first + plan.pixels_per_task, plan.pixels), low, high


@kernel
def locate(
    frame: Pointer,
    plan: Plan,
    x: Pointer,
    y: Pointer,
    first: int,
    sources: Pointer,
    targets: Pointer,
) -> None:
    """Points `sources[tap, pixel]` and `targets[pixel]` at a chunk, repeating the last pixel."""
    rows, columns = (
        integers(operand_address(frame, _ROWS)),
        integers(operand_address(frame, _COLUMNS)),
    )
    zeros = operand(frame, ZEROS)
    line, column = divmod(first, plan.columns)
    image, row = divmod(line, plan.rows)
    pixel, pixels = 0, min(CHUNK, plan.pixels - first)
    while pixel < CHUNK:  # A run of pixels in one row at a time. After the last, it is repeated.
        run = min(pixels - pixel, plan.columns - column) if pixel < pixels else CHUNK - pixel
        step = plan.column_taps + 1 if pixel < pixels else 0
        down = at(rows, row * (plan.row_taps + 1))
        across = at(columns, column * (plan.column_taps + 1))
        start, slot = at(y, image * plan.output_floats + down[0]), pixel
        for own in range(run):
            targets[pixel + own] = at(start, np.int64(across[own * step]))
        for i in range(plan.row_taps):
            start, is_inside = at(x, image * plan.input_floats + down[i + 1]), down[i + 1] >= 0
            for j in range(plan.column_taps):
                for own in range(run):
                    offset = np.int64(across[own * step + j + 1])
                    sources[slot + own] = at(start, offset) if is_inside & (offset >= 0) else zeros
                slot += CHUNK
        pixel += run
        column += run if pixel < pixels else run - 1
        if column == plan.columns:
            column, row = 0, row + 1
            if row == plan.rows:
                row, image = 0, image + 1


@kernel
def strike_padding(taps: int, sources: Pointer, pixels: int, rows: int, zeros: Pointer) -> None:
    """Where a tap sees only padding in a tile of `rows` pixels, its first source becomes null."""
    for tap in range(taps):
        for pixel in range(0, pixels, rows):
            tile, row = at(sources, tap * CHUNK + pixel), 0
            while row < rows and address_of(tile[row]) == address_of(zeros):
                row += 1
            if row == rows:
                tile[0] = floats(0)


@kernel
def furthest(plan: Plan, sources: Pointer, zeros: Pointer, x: Pointer) -> Pointer:
    """About where a chunk's input ends."""
    for tap in range(plan.row_taps * plan.column_taps):
        last = sources[tap * CHUNK + CHUNK - 1]
        if address_of(last) != address_of(zeros) and address_of(last) > address_of(x):
            x = last
    return x
