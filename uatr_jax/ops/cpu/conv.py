"""A convolution as a JAX function, with its gradients."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from uatr_jax.ops import batch_norm, reference
from uatr_jax.ops.batch_norm import ACTIVATIONS
from uatr_jax.ops.cpu import endings, usable, windows, winograd_loops
from uatr_jax.ops.cpu.launch import launch
from uatr_jax.ops.cpu.narrow_loops import WIDTHS
from uatr_jax.ops.cpu.products import SPAN
from uatr_jax.ops.cpu.simd import LANES, LINE, ROWS
from uatr_jax.ops.cpu.windows import CHUNK, Plan
from uatr_jax.ops.geometry import Geometry
from uatr_jax.ops.op import Op
from uatr_jax.ops.reference import Norm

# Enough tasks to share out evenly, each worth waking a thread for. The number of threads plays no
# part, so that sums are rounded alike on any number of cores.
TASKS, TASK_MULTIPLY_ADDS = 32, 2_000_000
FEWEST_WINOGRAD_TASKS = 8
# The weight gradient has a copy for each part of the pixels, and one thread adds them up.
# That costs little if the copies are small, or if each is for many pixels.
MOST_PARTIAL_FLOATS, PIXELS_A_PART = 150_000, 500
# The rows and columns of a piece of it, whose sums and factors then stay in the cache.
PIECE_SIDE = 192
# Copying a weight to where the products read it takes about as long as reading this many inputs.
PACKING_COST = 8
# Asking for more lines of memory than this at once holds up the products.
MOST_LINES = 24
FEWEST_WINOGRAD_CHANNELS, FEWEST_JOINED_PIXELS = 32, 4096
# The input gradient of a long filter over a waveform would need a table of hundreds of megabytes.
MOST_TABLE_ENTRIES = 2_000_000

_SQUARE, _NO_NORM = Geometry.centred((3, 3)), Norm()


def is_narrow(geometry: Geometry, inputs: int, outputs: int) -> bool:
    """Whether groups keep their width, and a whole number of them fill a register."""
    return (
        geometry.groups > 1 and inputs == outputs >= LANES and inputs // geometry.groups in WIDTHS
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
) -> tuple[str, Plan, int, list[np.ndarray]] | None:
    """As `_prepare`, where the products that it saves outweigh its transforms."""
    (batch, rows, columns, _), groups = source, geometry.groups
    inputs, outputs = source[3] // groups, target[3] // groups
    tiles = batch * math.prod(-(-side // winograd_loops.SIDE) for side in (rows, columns))
    filled = batch * rows * columns / (tiles * winograd_loops.SIDE**2)
    # Where there are groups, the other loops are slower too, so narrower ones will do.
    wide = min(inputs, outputs) >= FEWEST_WINOGRAD_CHANNELS or (
        groups > 1 and inputs >= LANES and outputs >= SPAN
    )
    if (
        dataclasses.replace(geometry, groups=1) != _SQUARE
        or not wide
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
        tiles,
        rows,
        columns,
        1,
        1,
        0,
        0,
        per_task,
        groups,
        inputs,
        outputs,
        blocks,
        shares,
        transposed,
    )
    products = winograd_loops.PLACES * -(-groups * blocks // shares)
    pixels = winograd_loops.TILES * winograd_loops.SIDE**2
    plan = _fetching(plan, pixels * source[3], pixels * target[3], products)
    zeros = np.zeros(max(source[3], target[3]), np.float32)
    return "winograd_loops", plan, parts, [zeros[:1], zeros[:1], zeros]


def _pieces(rows: int, columns: int, fewest: int) -> tuple[int, int]:
    """How many pieces down and across a group's weight gradient is cut into."""
    down, across = -(-rows // PIECE_SIDE), -(-columns // PIECE_SIDE)
    while down * across < fewest and max(rows / down, columns / across) >= 2 * SPAN:
        if rows / down > columns / across:
            down += 1
        else:
            across += 1
    return down, across


def _prepare(
    geometry: Geometry,
    source: tuple[int, ...],
    target: tuple[int, ...],
    transposed: bool = False,
    weights: int = 0,
    at_rest: bool = False,
) -> tuple[str, Plan, int, list[np.ndarray]]:
    """The loops' module, the plan, the number of parts that it cuts the pixels into, the tables.

    `weights` is their number, when it is their gradient that is wanted.
    """
    pixels, most_parts = math.prod(target[:3]), TASKS
    if weights:
        most_parts = max(MOST_PARTIAL_FLOATS // weights, pixels // PIXELS_A_PART, 1)
    # A convolution must also pay for writing and reading the transformed kernel.
    chosen = _by_winograd(geometry, source, target, transposed, most_parts, 24 if weights else 48)
    # In training, groups would gain too little to be worth the wait for more kernels to compile.
    if chosen and (geometry.groups == 1 or at_rest):
        return chosen
    narrow = is_narrow(geometry, source[3], target[3])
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
    if narrow:
        slabs = blocks = shares = 1
    elif weights:
        slabs, blocks = _pieces(depth, outputs, -(-tasks // most_parts // groups))
        shares = min(groups * slabs * blocks, tasks if groups == 1 else -(-tasks // most_parts))
    else:
        slabs, blocks = 1, -(-outputs // SPAN)
        # Each part of the pixels packs all the weights, and each share reads all the input.
        balanced = math.sqrt(PACKING_COST * tasks * depth * target[3] / math.prod(source))
        shares = int(np.clip(round(balanced), 1, min(groups * blocks, tasks)))
    step = 3 * ROWS  # A multiple of every tile's rows.
    pixels_per_task = step * math.ceil(pixels / step / min(tasks // shares, most_parts))
    plan = windows.plan_for(tables, source, target, pixels_per_task)._replace(
        groups=groups,
        inputs=inputs,
        outputs=outputs,
        blocks=blocks,
        slabs=slabs,
        block_shares=shares,
        transposed=transposed,
    )
    if shares == 1 or not weights:  # Otherwise a task reads only some of each pixel.
        tiles = groups * -(-outputs // SPAN) / shares * -(-(depth if weights else CHUNK) // ROWS)
        plan = _fetching(plan, CHUNK * math.prod(source) / pixels, CHUNK * target[3], tiles)
    return "narrow_loops" if narrow else "conv_loops", plan, -(-pixels // pixels_per_task), tables


def unchecked(
    geometry: Geometry,
    x: Array,
    kernel: Array,
    ending: int = endings.PLAIN,
    settings: Norm = _NO_NORM,
    terms: Sequence[Array] = (),
    towards: tuple[int, ...] | None = None,
) -> list[Array]:
    """Trusts its operands. `towards` is the input's shape, for the transposed convolution."""
    target = towards or (len(x), *geometry.outputs(x.shape), kernel.shape[3])
    loops, plan, parts, tables = _prepare(
        geometry, x.shape, target, bool(towards), at_rest=ending >= endings.NORMALISE
    )
    plan = plan._replace(ending=ending, activation=ACTIVATIONS.index(settings.activation))
    room = kernel.shape[3] + LANES if loops == "narrow_loops" else 0
    scratch = [(2, target[3] + LANES), (kernel.size // kernel.shape[3] * room + 1,)]
    sums = [(parts, target[3])] * 2 * (ending == endings.MOMENTS)
    if loops == "winograd_loops":
        shape = (plan.groups * plan.blocks, winograd_loops.PLACES, plan.inputs, SPAN)
        [kernel] = launch(f"{loops}.transform_kernel", shape[0], plan, [kernel], [shape])
    y, _, _, *moments = launch(
        f"{loops}.convolve",
        parts * plan.block_shares,
        plan,
        [*tables, x, kernel, *terms],
        [target, *scratch, *sums],
        summed=len(sums),
        divisor=math.prod(target[:3]),
        epsilon=settings.epsilon,
    )
    return [y, *moments]


def _fits(geometry: Geometry, x: Array, kernel: Array) -> bool:
    return geometry.describes(x.shape, kernel.shape) and geometry.fits_kernels(x.shape)


def _reference(geometry: Geometry, ending: int, x: Array, kernel: Array) -> list[Array]:
    y = reference.convolve(geometry, x, kernel)
    return [y, *reference.moments(lax.stop_gradient(y))] if ending == endings.MOMENTS else [y]


def _gradients(
    geometry: Geometry, _ending: int, operands: Any, _notes: Any, cotangents: list[Array]
) -> tuple[Array, Array]:
    (x, kernel), dy = operands, cotangents[0]
    loops, plan, parts, tables = _prepare(geometry, x.shape, dy.shape, weights=kernel.size)
    [dkernel] = launch(
        f"{loops}.weight_gradient",
        parts * plan.block_shares,
        plan,
        [*tables, x, dy],
        [(parts, *kernel.shape) if parts > 1 else kernel.shape],
        summed=parts > 1,
    )
    if x.shape[2] * geometry.size[1] > MOST_TABLE_ENTRIES and geometry.groups == 1:
        plain = functools.partial(reference.convolve, geometry, kernel=kernel)
        return jax.linear_transpose(plain, x)(dy)[0], dkernel
    return unchecked(geometry, dy, kernel, towards=x.shape)[0], dkernel


_convolve = Op(
    reference=_reference,
    settings=2,
    fits=lambda geometry, _, x, kernel: _fits(geometry, x, kernel),
    compute=lambda geometry, ending, x, kernel: unchecked(geometry, x, kernel, ending),
    backward=_gradients,
)


def _stem_padded(geometry: Geometry, x: Array) -> tuple[Geometry, Array]:
    """Few channels are padded beforehand, for the sake of `_prepare`."""
    if x.shape[3] >= ROWS or geometry.groups > 1 or not geometry.padded:
        return geometry, x
    return geometry.unpadded(), jnp.pad(x, [(0, 0), *geometry.padding, (0, 0)])


def _pixels_joined(geometry: Geometry, x: Array, kernel: Array) -> tuple[int, Array, Array]:
    """Neighbours in a row as one pixel with more channels, which then suits Winograd's method."""
    *_, inputs, outputs = kernel.shape
    count = -(-FEWEST_WINOGRAD_CHANNELS // min(inputs, outputs))
    if (
        geometry != _SQUARE
        or max(inputs, outputs) >= FEWEST_WINOGRAD_CHANNELS
        or not 1 < count <= 4
        or x.shape[2] % count
        or x.size // inputs < FEWEST_JOINED_PIXELS
    ):
        return 1, x, kernel
    # The old tap that links each joined input to each joined output, for each new tap.
    tap, source, target = np.ogrid[:3, :count, :count]
    links = np.float32((count * (tap - 1) + source - target + 1)[..., None] == np.arange(3))
    joined = jnp.einsum("xstk,ykio->yxsito", links, kernel)
    return (
        count,
        x.reshape(*x.shape[:2], -1, count * inputs),
        joined.reshape(3, 3, count * inputs, count * outputs),
    )


def _parted(y: Array, count: int) -> Array:
    return y.reshape(*y.shape[:2], count * y.shape[2], -1)


def convolve(geometry: Geometry, x: Array, kernel: Array, moments: bool = False) -> list[Array]:
    """The output and, if asked, each channel's mean and mean square, which have no gradient."""
    ending = endings.MOMENTS if moments else endings.PLAIN
    # Checked before they are rearranged, so that an error names the caller's own shapes.
    if not (usable(x, kernel) and _fits(geometry, x, kernel)):
        return _reference(geometry, ending, x, kernel)
    count, x, kernel = _pixels_joined(geometry, x, kernel)
    geometry, x = _stem_padded(geometry, x)
    y, *means = _convolve(geometry, ending, x, kernel)
    if count == 1:
        return [y, *means]
    return [_parted(y, count), *(own.reshape(count, -1).mean(0) for own in means)]


def _fits_folded(
    geometry: Geometry, settings: Norm, x: Array, kernel: Array, terms: Any, plus: Array | None
) -> bool:
    shape = (len(x), *geometry.outputs(x.shape), kernel.shape[3])
    return _fits(geometry, x, kernel) and batch_norm.fits(settings, shape, terms, plus)


def _folded(
    geometry: Geometry, settings: Norm, x: Array, kernel: Array, terms: Any, plus: Array | None
) -> Array:
    count, x, kernel = _pixels_joined(geometry, x, kernel)
    geometry, x = _stem_padded(geometry, x)
    terms = [jnp.tile(term, count) for term in terms] + ([] if plus is None else [plus])
    ending = endings.NORMALISE if plus is None else endings.NORMALISE_PLUS
    return _parted(unchecked(geometry, x, kernel, ending, settings, terms)[0], count)


convolve_and_normalise = Op(
    reference=lambda geometry, settings, x, kernel, terms, plus: reference.normalise(
        settings, reference.convolve(geometry, x, kernel), terms, plus
    ),
    settings=2,
    fits=_fits_folded,
    compute=_folded,
    unfused=lambda geometry, settings, x, kernel, terms, plus: reference.normalise(
        settings, convolve(geometry, x, kernel)[0], terms, plus
    ),
)
"""With BatchNorm's stored `terms` folded in: its mean, variance, scale and bias."""


def _activated(geometry: Geometry, activation: str, x: Array, kernel: Array, bias: Array) -> Array:
    zeros, ones = np.zeros(bias.shape, np.float32), np.ones(bias.shape, np.float32)
    settings = Norm(activation, epsilon=0.0)
    return _folded(geometry, settings, x, kernel, [zeros, ones, ones, bias], None)


convolve_and_activate = Op(
    reference=lambda geometry, activation, x, kernel, bias: reference.activation(activation)(
        reference.convolve(geometry, x, kernel) + bias
    ),
    settings=2,
    fits=lambda geometry, activation, x, kernel, bias: _fits_folded(
        geometry, Norm(activation), x, kernel, [bias], None
    ),
    compute=_activated,
    unfused=lambda geometry, activation, x, kernel, bias: reference.activation(activation)(
        convolve(geometry, x, kernel)[0] + bias
    ),
)
"""With a bias before the activation."""
