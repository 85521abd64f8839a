"""Convolutions made of what XLA runs well on a CPU, for where our own kernels cannot run.

XLA takes 50-200 times PyTorch's time for the gradients of a grouped convolution.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from uatr_jax.ops import reference
from uatr_jax.ops.geometry import Geometry
from uatr_jax.ops.op import Op

# Channels in one dense convolution: a 512-bit vector. Wider packs multiply more zeros.
PACK_WIDTH = 16
# A depthwise convolution is a sum of shifted products up to this many, each of them compiled.
MOST_SHIFTS = 64

_convolve = functools.partial(lax.conv_general_dilated, dimension_numbers=reference.LAYOUT)


def convolve(geometry: Geometry, x: Array, kernel: Array) -> Array:
    if is_depthwise(geometry, x, kernel):
        return depthwise(geometry, x, kernel)
    packs, blocks = block_diagonal(geometry, kernel)
    return _by_group(packs, x, blocks)


def block_diagonal(geometry: Geometry, kernel: Array) -> tuple[Geometry, Array]:
    """Joins neighbouring groups into dense convolutions with block-diagonal kernels."""
    *size, group_inputs, outputs = kernel.shape
    joined = max(
        count
        for count in range(1, geometry.groups + 1)
        if geometry.groups % count == 0
        and (count == 1 or count * outputs // geometry.groups <= PACK_WIDTH)
    )
    if joined == 1:
        return geometry, kernel
    place_in_pack = jnp.arange(outputs) // (outputs // geometry.groups) % joined
    on_diagonal = (jnp.arange(joined)[:, None] == place_in_pack)[:, None]
    blocks = jnp.where(on_diagonal, kernel[:, :, None], 0)
    blocks = blocks.reshape(*size, joined * group_inputs, outputs)
    return dataclasses.replace(geometry, groups=geometry.groups // joined), blocks


def _map_groups(
    groups: int, convolve: Callable[[Array, Array], Array], a: Array, b: Array
) -> Array:
    """Applies `convolve` to matching slices of the last axes, and joins the results along it.

    A loop compiles in a fraction of the time that one convolution a group would take.
    """
    if groups == 1:
        return convolve(a, b)

    def one_group(group: Array | int) -> Array:
        widths = a.shape[-1] // groups, b.shape[-1] // groups
        return convolve(
            *(
                lax.dynamic_slice_in_dim(
                    whole, group * width, width, 3, allow_negative_indices=False
                )
                for whole, width in zip((a, b), widths, strict=True)
            )
        )

    *shape, width = jax.eval_shape(one_group, 0).shape
    return lax.fori_loop(
        0,
        groups,
        lambda group, y: lax.dynamic_update_slice_in_dim(
            y, one_group(group), group * width, 3, allow_negative_indices=False
        ),
        jnp.zeros_like(a, shape=(*shape, groups * width)),
    )


def _group_by_group(geometry: Geometry, x: Array, kernel: Array) -> Array:
    dense = functools.partial(reference.convolve, dataclasses.replace(geometry, groups=1))
    return _map_groups(geometry.groups, dense, x, kernel)


def _by_group_gradients(
    geometry: Geometry, inputs: tuple[Array, Array], _: Any, dy: Array
) -> tuple[Array, Array]:
    """Both gradients as plain NHWC convolutions; JAX's own are 45 times slower in a loop."""
    x, kernel = inputs
    stride, dilation = geometry.strides, geometry.dilations
    edges = list(zip(geometry.reach, geometry.padding, geometry.unread(x.shape), strict=True))

    def towards_input(dy: Array, kernel: Array) -> Array:
        padding = [
            (reach - before, reach - after + unread) for reach, (before, after), unread in edges
        ]
        mirrored = kernel[::-1, ::-1].swapaxes(2, 3)
        return _convolve(dy, mirrored, (1, 1), padding, stride, dilation)

    def towards_kernel(x: Array, dy: Array) -> Array:
        padding = [(before, after - unread) for _, (before, after), unread in edges]
        images, taps = x.transpose(3, 1, 2, 0), dy.transpose(1, 2, 0, 3)
        return _convolve(images, taps, dilation, padding, rhs_dilation=stride)

    dx = _map_groups(geometry.groups, towards_input, dy, kernel)
    return dx, _map_groups(geometry.groups, towards_kernel, x, dy).transpose(1, 2, 0, 3)


_by_group = Op(
    reference=reference.convolve,
    settings=1,
    fits=lambda geometry, x, kernel: geometry.describes(x.shape, kernel.shape),
    compute=_group_by_group,
    backward=_by_group_gradients,
    in_kernels=False,
)


def _shifts(geometry: Geometry, x: Array) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Yields each tap with the view of `x` under it, skipping taps that see only padding."""
    _, height, width, _ = x.shape
    (top, _), (left, _) = geometry.padding
    padded = jnp.pad(x, [(0, 0), *geometry.padding, (0, 0)])
    for row, column in itertools.product(*map(range, geometry.size)):
        down, right = row * geometry.dilations[0], column * geometry.dilations[1]
        if abs(down - top) < height and abs(right - left) < width:
            yield (row, column), padded[:, down : down + height, right : right + width]


def is_depthwise(geometry: Geometry, x: Array, kernel: Array) -> bool:
    """Whether there is one channel a group, and an output as large as the input."""
    return (
        geometry.describes(x.shape, kernel.shape)
        and kernel.shape[2:] == (1, geometry.groups)
        and geometry.strides == (1, 1)
        and math.prod(geometry.size) <= MOST_SHIFTS
        and all(before == after for before, after in geometry.padding)
        and geometry.outputs(x.shape) == list(x.shape[1:3])
    )


def _shifted_products(geometry: Geometry, x: Array, kernel: Array) -> Array:
    if not is_depthwise(geometry, x, kernel):
        return reference.convolve(geometry, x, kernel)
    return functools.reduce(jnp.add, (view * kernel[tap] for tap, view in _shifts(geometry, x)))


def _depthwise_gradients(
    geometry: Geometry, inputs: tuple[Array, Array], _: Any, dy: Array
) -> tuple[Array, Array]:
    x, kernel = inputs
    by_tap = {tap: (view * dy).sum((0, 1, 2)) for tap, view in _shifts(geometry, x)}
    unused = jnp.zeros_like(kernel[0, 0, 0])
    taps = itertools.product(*map(range, geometry.size))
    dkernel = jnp.stack([by_tap.get(tap, unused) for tap in taps]).reshape(kernel.shape)
    return _shifted_products(geometry, dy, kernel[::-1, ::-1]), dkernel


# Its own reference, since higher derivatives would be slow through XLA's convolution too.
depthwise = Op(
    reference=_shifted_products,
    settings=1,
    fits=is_depthwise,
    compute=_shifted_products,
    backward=_depthwise_gradients,
    in_kernels=False,
)
