"""Convolutions and matrix products, alone or joined to what follows them."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from uatr_jax.ops import cpu, grouped, norm, platform, pool, reference
from uatr_jax.ops.geometry import Geometry
from uatr_jax.ops.reference import Norm

# With fewer rows, rearranging the weights for our kernel takes longer than the product.
FEWEST_KERNEL_ROWS = 48
# A pooled convolution along a row is a matrix product on accelerators, up to this many taps.
MOST_UNFOLDED_TAPS = 5

_POINTWISE = Geometry((1, 1))


def _in_kernels(geometry: Geometry, x: Array, kernel: Array) -> bool:
    return (
        geometry.describes(x.shape, kernel.shape)
        and geometry.fits_kernels(x.shape)
        and cpu.usable(x, kernel)
    )


def _is_pointwise(geometry: Geometry) -> bool:
    return geometry.size == (1, 1) and not geometry.padded


def _strided(geometry: Geometry, x: Array) -> Array:
    if geometry.strides == (1, 1):
        return x
    return lax.slice(x, (0,) * 4, x.shape, (1, *geometry.strides, 1))


def _for_kernels(geometry: Geometry, x: Array, kernel: Array) -> tuple[Geometry, Array, Array]:
    if _is_pointwise(geometry):  # XLA joins this slice's gradient to the sum that follows it.
        x, geometry = _strided(geometry, x), dataclasses.replace(geometry, strides=(1, 1))
    geometry, kernel = cpu.kernels("conv").regrouped(geometry, x, kernel)
    return geometry, x, kernel


def convolve(geometry: Geometry, x: Array, kernel: Array) -> Array:
    """`reference.convolve`, in the platform's fastest form."""
    if _in_kernels(geometry, x, kernel):
        return cpu.kernels("conv").convolve(*_for_kernels(geometry, x, kernel))[0]
    if not geometry.describes(x.shape, kernel.shape):
        return reference.convolve(geometry, x, kernel)
    on_cpu = platform.name() == "cpu"
    # XLA's GPU compiler aborts the process when it fuses a strided slice into a matrix product.
    sliceable = on_cpu or geometry.strides == (1, 1)
    if _is_pointwise(geometry) and geometry.groups == 1 and sliceable:
        return matmul(_strided(geometry, x), kernel[0, 0])
    return (grouped.convolve if on_cpu else reference.convolve)(geometry, x, kernel)


def _multiplies_in_kernels(x: Array, kernel: Array) -> bool:
    matching = kernel.shape[:-1] == x.shape[-1:]
    return matching and math.prod(x.shape[:-1]) >= FEWEST_KERNEL_ROWS and cpu.usable(x, kernel)


def _as_pixels(x: Array) -> Array:
    return x.reshape(-1, 1, 1, x.shape[-1])


def matmul(x: Array, kernel: Array) -> Array:
    """`x @ kernel` on two axes, which spares the weight gradient a transpose."""
    if _multiplies_in_kernels(x, kernel):
        y = convolve(_POINTWISE, _as_pixels(x), kernel[None, None])
    else:
        y = lax.collapse(x, 0, -1) @ kernel
    return y.reshape(*x.shape[:-1], y.shape[-1])


def convolve_with_moments(geometry: Geometry, x: Array, kernel: Array) -> list[Array]:
    """The output, then its `norm.moments`."""
    if _in_kernels(geometry, x, kernel):
        return cpu.kernels("conv").convolve(*_for_kernels(geometry, x, kernel), moments=True)
    y = convolve(geometry, x, kernel)
    return [y, *norm.moments(y)]


def convolve_and_normalise(
    geometry: Geometry,
    settings: Norm,
    x: Array,
    kernel: Array,
    terms: Sequence[Array],
    plus: Array | None,
) -> Array:
    """`norm.normalise` of the output."""
    if not _in_kernels(geometry, x, kernel):
        return norm.normalise(settings, convolve(geometry, x, kernel), terms, plus)
    geometry, x, kernel = _for_kernels(geometry, x, kernel)
    return cpu.kernels("conv").convolve_and_normalise(geometry, settings, x, kernel, terms, plus)


def convolve_and_activate(
    geometry: Geometry,
    activation: str,
    x: Array,
    kernel: Array,
    bias: Array,
    plus: Array | None = None,
) -> Array:
    """The activation of the output plus a bias for each channel, and perhaps a shortcut."""
    if not _in_kernels(geometry, x, kernel):
        return reference.activate(activation, convolve(geometry, x, kernel), bias, plus)
    geometry, x, kernel = _for_kernels(geometry, x, kernel)
    return cpu.kernels("conv").convolve_and_activate(geometry, activation, x, kernel, bias, plus)


def matmul_and_activate(
    activation: str, x: Array, kernel: Array, bias: Array, plus: Array | None
) -> Array:
    """As `convolve_and_activate`."""
    if not _multiplies_in_kernels(x, kernel):
        return reference.activate(activation, matmul(x, kernel), bias, plus)
    plus = jax.tree.map(_as_pixels, plus)
    y = convolve_and_activate(_POINTWISE, activation, _as_pixels(x), kernel[None, None], bias, plus)
    return y.reshape(*x.shape[:-1], y.shape[-1])


def convolve_and_pool(geometry: Geometry, window: Geometry, x: Array, kernel: Array) -> Array:
    """`pool.max_pool` of the output."""
    taps, size = geometry.size[1], window.size[1]
    along_a_row = (
        x.shape[1] == 1
        and geometry == Geometry((1, taps))
        and window == Geometry.tiles((1, size))
        and x.shape[2] >= taps + size - 1
    )
    if not along_a_row:
        return pool.max_pool(window, convolve(geometry, x, kernel))
    x = x[:, :, : x.shape[2] - (x.shape[2] - taps + 1) % size]  # What no window of the pool sees.
    if not cpu.usable(x, kernel):
        return convolve_then_pool(size, x, kernel)
    fused = cpu.kernels("pooled_stem" if x.shape[3] == 1 else "pooled_conv")
    if not fused.fits(size, x, kernel):
        return convolve_then_pool(size, x, kernel)
    return fused.convolve_and_pool(size, x, kernel)


def convolve_then_pool(size: int, x: Array, kernel: Array) -> Array:
    """Along a row, without padding, as two operations."""
    taps = kernel.shape[1]
    if platform.name() in ("gpu", "tpu") and taps <= MOST_UNFOLDED_TAPS:
        # cuDNN would take the weights' gradient with a window as long as the input.
        length = x.shape[2] - taps + 1
        windows = jnp.concatenate([x[:, :, tap : tap + length] for tap in range(taps)], axis=-1)
        y = matmul(windows, lax.collapse(kernel, 0, 3))
    else:
        y = convolve(Geometry((1, taps)), x, kernel)
    return pool.max_pool(Geometry.tiles((1, size)), y)
