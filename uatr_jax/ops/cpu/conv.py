"""A convolution as a JAX function, with its gradients."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from uatr_jax.ops import batch_norm, grouped, reference
from uatr_jax.ops.batch_norm import ACTIVATIONS
from uatr_jax.ops.cpu import endings, rounds_products, usable, winograd_loops
from uatr_jax.ops.cpu.conv_plans import FEWEST_THIN_FLOATS, SQUARE, is_narrow, pairs_up, prepare
from uatr_jax.ops.cpu.launch import launch
from uatr_jax.ops.cpu.products import SPAN
from uatr_jax.ops.cpu.simd import LANES, ROWS
from uatr_jax.ops.geometry import Geometry
from uatr_jax.ops.op import Op
from uatr_jax.ops.reference import Norm

# The input gradient of a long filter over a waveform would need a table of hundreds of megabytes.
MOST_TABLE_ENTRIES = 2_000_000

_NO_NORM = Norm()


def _name(loops: str, rounds: bool, function: str) -> str:
    return f"{loops}.rounded_{function}" if rounds else f"{loops}.{function}"


def unchecked(
    geometry: Geometry,
    x: Array,
    kernel: Array,
    ending: int = endings.PLAIN,
    settings: Norm = _NO_NORM,
    terms: Sequence[Array] = (),
    towards: tuple[int, ...] | None = None,
    rounding: bool = False,
) -> list[Array]:
    """Trusts its operands. `towards` is the input's shape, for the transposed convolution.

    `rounding` allows products in bfloat16.
    """
    target = towards or (len(x), *geometry.outputs(x.shape), kernel.shape[3])
    loops, plan, parts, tables, rounds = prepare(
        geometry,
        x.shape,
        target,
        bool(towards),
        at_rest=ending >= endings.NORMALISE,
        rounding=rounding,
    )
    plan = plan._replace(ending=ending, activation=ACTIVATIONS.index(settings.activation))
    room = kernel.shape[3] + LANES if loops == "narrow_loops" else 0
    scratch = [(2, target[3] + LANES), (kernel.size // kernel.shape[3] * room + 1,)]
    sums = [(parts, target[3])] * 2 * (ending == endings.MOMENTS)
    blocks = plan.groups * plan.blocks
    if loops == "winograd_loops":
        transformed = (blocks, winograd_loops.PLACES, plan.inputs, SPAN)
        [kernel] = launch(f"{loops}.transform_kernel", blocks, plan, [kernel], [transformed])
    elif rounds and loops == "conv_loops":
        pairs = plan.row_taps * plan.column_taps * -(-plan.inputs // 2)
        [kernel] = launch(f"{loops}.round_kernel", blocks, plan, [kernel], [(blocks, pairs, SPAN)])
    operands: list[Array | np.ndarray] = [*tables, x, kernel, *terms]
    y, _, _, *moments = launch(
        _name(loops, rounds, "convolve"),
        parts * plan.block_shares,
        plan,
        operands,
        [target, *scratch, *sums],
        summed=len(sums),
        divisor=math.prod(target[:3]),
        epsilon=settings.epsilon,
        overwrites=len(operands) - 1 if ending == endings.NORMALISE_PLUS else None,
    )
    return [y, *moments]


def _fits(geometry: Geometry, x: Array, kernel: Array) -> bool:
    return geometry.describes(x.shape, kernel.shape) and geometry.fits_kernels(x.shape)


def _reference(geometry: Geometry, ending: int, x: Array, kernel: Array) -> list[Array]:
    y = reference.convolve(geometry, x, kernel)
    return [y, *reference.moments(lax.stop_gradient(y))] if ending == endings.MOMENTS else [y]


def _joined_if_thin(geometry: Geometry, x: Array, kernel: Array) -> tuple[Geometry, Array]:
    """Groups that are too thin for the wide loops, and do not suit the narrow ones, are joined."""
    if is_narrow(geometry, x.shape[3], kernel.shape[3]):
        return geometry, kernel
    return grouped.block_diagonal(geometry, kernel)


def regrouped(geometry: Geometry, x: Array, kernel: Array) -> tuple[Geometry, Array]:
    """The same convolution, in the groups that the kernels are fastest at."""
    if rounds_products() and pairs_up(geometry, x.shape[3], kernel.shape[3]):
        return geometry, kernel
    return _joined_if_thin(geometry, x, kernel)


def _weight_gradient(geometry: Geometry, x: Array, kernel: Array, dy: Array) -> Array:
    loops, plan, parts, tables, rounds = prepare(
        geometry, x.shape, dy.shape, weights=kernel.size, rounding=rounds_products()
    )
    [dkernel] = launch(
        _name(loops, rounds, "weight_gradient"),
        parts * plan.block_shares,
        plan,
        [*tables, x, dy],
        [(parts, *kernel.shape) if parts > 1 else kernel.shape],
        summed=parts > 1,
    )
    return dkernel


def _gradients(
    geometry: Geometry, _ending: int, operands: Any, _notes: Any, cotangents: list[Array]
) -> tuple[Array, Array]:
    (x, kernel), dy, rounding = operands, cotangents[0], rounds_products()
    if rounding and pairs_up(geometry, x.shape[3], dy.shape[3]):  # They were left as they are.
        packs, blocks = _joined_if_thin(geometry, x, kernel)
        diagonal = jax.linear_transpose(lambda own: _joined_if_thin(geometry, x, own)[1], kernel)
        [dkernel] = diagonal(_weight_gradient(packs, x, blocks, dy))
    else:
        dkernel = _weight_gradient(geometry, x, kernel, dy)
    if x.shape[2] * geometry.size[1] > MOST_TABLE_ENTRIES and geometry.groups == 1:
        plain = functools.partial(reference.convolve, geometry, kernel=kernel)
        return jax.linear_transpose(plain, x)(dy)[0], dkernel
    return unchecked(geometry, dy, kernel, towards=x.shape, rounding=rounding)[0], dkernel


_convolve = Op(
    reference=_reference,
    settings=2,
    fits=lambda geometry, _, x, kernel: _fits(geometry, x, kernel),
    compute=lambda geometry, ending, x, kernel: unchecked(
        geometry, x, kernel, ending, rounding=rounds_products()
    ),
    backward=_gradients,
)


def _stem_padded(geometry: Geometry, x: Array) -> tuple[Geometry, Array]:
    """Few channels are padded beforehand, for the sake of `prepare`."""
    if x.shape[3] >= ROWS or geometry.groups > 1 or not geometry.padded:
        return geometry, x
    return geometry.unpadded(), jnp.pad(x, [(0, 0), *geometry.padding, (0, 0)])


def _pixels_joined(geometry: Geometry, x: Array, kernel: Array) -> tuple[int, Array, Array]:
    """Neighbours in a row as one pixel with more channels, which then suits Winograd's method."""
    *_, inputs, outputs = kernel.shape
    count = -(-2 * LANES // min(inputs, outputs))
    if (
        geometry != SQUARE
        or max(inputs, outputs) >= 2 * LANES
        or not 1 < count <= 4
        or x.shape[2] % count
        or x.size < FEWEST_THIN_FLOATS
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
    terms = [jnp.tile(term, count) for term in terms]
    if plus is not None:
        terms.append(plus.reshape(*plus.shape[:2], -1, kernel.shape[3]))
    ending = endings.NORMALISE if plus is None else endings.NORMALISE_PLUS
    [y] = unchecked(geometry, x, kernel, ending, settings, terms, rounding=rounds_products())
    return _parted(y, count)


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


def _activated(
    geometry: Geometry, activation: str, x: Array, kernel: Array, bias: Array, plus: Array | None
) -> Array:
    zeros, ones = np.zeros(bias.shape, np.float32), np.ones(bias.shape, np.float32)
    settings = Norm(activation, epsilon=0.0)
    return _folded(geometry, settings, x, kernel, [zeros, ones, ones, bias], plus)


convolve_and_activate = Op(
    reference=lambda geometry, activation, x, kernel, bias, plus: reference.activate(
        activation, reference.convolve(geometry, x, kernel), bias, plus
    ),
    settings=2,
    fits=lambda geometry, activation, x, kernel, bias, plus: _fits_folded(
        geometry, Norm(activation), x, kernel, [bias], plus
    ),
    compute=_activated,
    unfused=lambda geometry, activation, x, kernel, bias, plus: reference.activate(
        activation, convolve(geometry, x, kernel)[0], bias, plus
    ),
)
"""With a bias, and perhaps a shortcut, before the activation."""
