"""Which loops a convolution runs in, and how its work is cut into tasks."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from uatr_jax.ops.cpu import windows, winograd_loops
from uatr_jax.ops.cpu.narrow_loops import WIDTHS
from uatr_jax.ops.cpu.products import SPAN
from uatr_jax.ops.cpu.simd import LANES, LINE, ROWS
from uatr_jax.ops.cpu.windows import CHUNK, Plan
from uatr_jax.ops.geometry import Geometry

# Enough tasks to share out evenly, each worth waking a thread for. The number of threads plays no
# part, so that sums are rounded alike on any number of cores.
TASKS, TASK_MULTIPLY_ADDS = 32, 2_000_000
FEWEST_WINOGRAD_TASKS = 8
# The weight gradient has a copy for each part of the pixels, and one thread adds them up.
# That costs little if the copies are small, or if each is for many pixels. Together they
# then take no more memory than the input.
MOST_PARTIAL_FLOATS, PIXELS_A_PART = 150_000, 500
# The rows and columns of a piece of it, whose sums and factors then stay in the cache.
PIECE_SIDE = 192
# Copying a weight to where the products read it takes about as long as reading this many inputs.
PACKING_COST = 8
# Asking for more lines of memory than this at once holds up the products.
MOST_LINES = 24
# On a large input, Winograd's method pays from one register of channels on.
FEWEST_WINOGRAD_CHANNELS, FEWEST_THIN_FLOATS = 32, 32_768
FEWEST_ROUNDED_TASKS = 16
# With fewer inputs under a tap, rounding them takes longer than the products that it saves.
FEWEST_ROUNDED_INPUTS = 16

SQUARE = Geometry.centred((3, 3))


class Prepared(NamedTuple):
    loops: str
    """The module that has them."""
    plan: Plan
    parts: int
    """Into which the plan cuts the pixels."""
    tables: list[np.ndarray]
    rounds: bool = False
    """Whether the factors are to be rounded to bfloat16."""


def is_narrow(geometry: Geometry, inputs: int, outputs: int) -> bool:
    """Whether groups keep their width, and a whole number of them fill a register."""
    return (
        geometry.groups > 1 and inputs == outputs >= LANES and inputs // geometry.groups in WIDTHS
    )


def pairs_up(geometry: Geometry, inputs: int, outputs: int) -> bool:
    """Whether the narrow loops take these groups in bfloat16, both ways."""
    return (
        geometry.groups > 1
        and max(inputs, outputs) <= 2 * min(inputs, outputs)
        and all(
            channels % (2 * LANES) == 0 and channels / geometry.groups / 2 in WIDTHS
            for channels in (inputs, outputs)
        )
    )


def _fetching(plan: Plan, inputs: float, outputs: float, products: float) -> Plan:
    """Spreads the requests for a chunk's floats over the `products` of the chunk before."""
    lines = [math.ceil(floats / LINE / products) for floats in (inputs, outputs)]
    return plan._replace(
        input_lines=min(lines[0], MOST_LINES), output_lines=min(lines[1], MOST_LINES)
    )


def _by_winograd(
    geometry: Geometry,
    source: tuple[int, ...],
    target: tuple[int, ...],
    transposed: bool,
    most_parts: int,
    fewest_tiles: int,
) -> Prepared | None:
    """As `prepare`, where the products that it saves outweigh its transforms."""
    (batch, rows, columns, _), groups = source, geometry.groups
    inputs, outputs = source[3] // groups, target[3] // groups
    tiles = batch * math.prod(-(-side // winograd_loops.SIDE) for side in (rows, columns))
    filled = batch * rows * columns / (tiles * winograd_loops.SIDE**2)
    thinnest = LANES if math.prod(source) >= FEWEST_THIN_FLOATS else FEWEST_WINOGRAD_CHANNELS
    if (
        dataclasses.replace(geometry, groups=1) != SQUARE
        or is_narrow(geometry, source[3], target[3])
        or min(inputs, outputs) < thinnest
        or tiles < fewest_tiles
        or filled < 0.6
    ):
        return None
    blocks, chunks = -(-outputs // SPAN), -(-tiles // winograd_loops.TILES)
    per_task = winograd_loops.TILES * -(-chunks // min(most_parts, TASKS))
    parts = -(-tiles // per_task)
    # Each share of the blocks transforms the input again, so there are few.
    shares = min(groups * blocks, -(-FEWEST_WINOGRAD_TASKS // parts))
    plan = Plan(
        pixels=tiles,
        rows=rows,
        columns=columns,
        row_taps=1,
        column_taps=1,
        input_floats=0,
        output_floats=0,
        pixels_per_task=per_task,
        groups=groups,
        inputs=inputs,
        outputs=outputs,
        blocks=blocks,
        block_shares=shares,
        transposed=transposed,
    )
    products = winograd_loops.PLACES * -(-groups * blocks // shares)
    pixels = winograd_loops.TILES * winograd_loops.SIDE**2
    plan = _fetching(plan, pixels * source[3], pixels * target[3], products)
    zeros = np.zeros(max(source[3], target[3]), np.float32)
    return Prepared("winograd_loops", plan, parts, [zeros[:1], zeros[:1], zeros])


def _pieces(rows: int, columns: int, fewest: int) -> tuple[int, int]:
    """How many pieces down and across a group's weight gradient is cut into."""
    down, across = -(-rows // PIECE_SIDE), -(-columns // PIECE_SIDE)
    while down * across < fewest and max(rows / down, columns / across) >= 2 * SPAN:
        if rows / down > columns / across:
            down += 1
        else:
            across += 1
    return down, across


def prepare(
    geometry: Geometry,
    source: tuple[int, ...],
    target: tuple[int, ...],
    transposed: bool = False,
    weights: int = 0,
    at_rest: bool = False,
    rounding: bool = False,
) -> Prepared:
    """How to run a convolution from an array of shape `source` to one of shape `target`.

    `weights` is their number, when it is their gradient that is wanted. `at_rest` says that no
    gradient will be. `rounding` allows products in bfloat16, which are used where they are faster.
    """
    pixels, most_parts = math.prod(target[:3]), TASKS
    if weights:
        floats = max(MOST_PARTIAL_FLOATS, min(pixels // PIXELS_A_PART * weights, math.prod(source)))
        most_parts = max(floats // weights, 1)
    # A convolution must also pay for writing and reading the transformed kernel.
    chosen = _by_winograd(geometry, source, target, transposed, most_parts, 24 if weights else 48)
    # In training, groups would gain too little to be worth the wait for more kernels to compile.
    in_pairs = rounding and not weights and pairs_up(geometry, source[3], target[3])
    if chosen and (geometry.groups == 1 or at_rest) and not in_pairs:
        return chosen
    narrow = in_pairs or is_narrow(geometry, source[3], target[3])
    groups = 1 if narrow else geometry.groups
    inputs, outputs = source[3] // geometry.groups, target[3] // groups
    adjacent = geometry.groups == geometry.dilations[1] == 1 and geometry.padding[1] == (0, 0)
    if adjacent and not transposed:
        # The taps of a row then lie side by side in memory, so count as one. Stems need this.
        rows, columns = geometry.size
        inputs, geometry = inputs * columns, dataclasses.replace(geometry, size=(rows, 1))
    tables = windows.tables(geometry, source, target, transposed)
    tables[windows.ZEROS] = np.zeros(max(inputs, source[3]), np.float32)
    depth = math.prod(geometry.size) * inputs
    work = pixels * groups * -(-outputs // LANES) * LANES * (depth + 48)
    tasks = int(np.clip(work // TASK_MULTIPLY_ADDS, 1, TASKS))
    rounds = in_pairs if narrow else rounding and (bool(weights) or inputs >= FEWEST_ROUNDED_INPUTS)
    if narrow:
        slabs = blocks = shares = 1
    elif weights:
        slabs, blocks = _pieces(depth, outputs, -(-tasks // most_parts // groups))
        shares = min(groups * slabs * blocks, tasks if groups == 1 else -(-tasks // most_parts))
    elif rounds:
        slabs, blocks = 1, -(-outputs // SPAN)
        # Each share of the blocks rounds the input again, so there are few.
        shares = min(groups * blocks, -(-min(tasks, FEWEST_ROUNDED_TASKS) // -(-pixels // CHUNK)))
    else:
        slabs, blocks = 1, -(-outputs // SPAN)
        # Each part of the pixels packs all the weights, and each share reads all the input.
        balanced = math.sqrt(PACKING_COST * tasks * depth * target[3] / math.prod(source))
        shares = int(np.clip(round(balanced), 1, min(groups * blocks, tasks)))
    # A multiple of every tile's rows. Rounded weights are read anew for each chunk, so fill those.
    step = CHUNK if rounds and not (narrow or weights) else 3 * ROWS
    pixels_per_task = step * math.ceil(pixels / step / min(tasks // shares, most_parts))
    plan = windows.plan_for(tables, source, target, pixels_per_task)._replace(
        groups=groups,
        inputs=inputs,
        outputs=outputs,
        blocks=blocks,
        slabs=slabs,
        group_outputs=target[3] // geometry.groups,
        block_shares=shares,
        transposed=transposed,
    )
    if shares == 1 or not weights:  # Otherwise a task reads only some of each pixel.
        tiles = groups * -(-outputs // SPAN) / shares * -(-(depth if weights else CHUNK) // ROWS)
        plan = _fetching(plan, CHUNK * math.prod(source) / pixels, CHUNK * target[3], tiles)
    loops = "narrow_loops" if narrow else "conv_loops"
    return Prepared(loops, plan, -(-pixels // pixels_per_task), tables, rounds)
