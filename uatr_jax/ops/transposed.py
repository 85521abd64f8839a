"""A transposed convolution as an ordinary one with an output channel for each sub-pixel.

On a CPU, XLA takes twenty times PyTorch's time over a convolution of an input with gaps.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from uatr_jax.ops import conv, platform
from uatr_jax.ops.geometry import Geometry, Pair


def is_faster(geometry: Geometry) -> bool:
    ordinary = geometry == Geometry(geometry.size, padding=geometry.padding)
    return platform.name() == "cpu" and ordinary and min(map(min, geometry.padding)) >= 0


def _along(length: int, taps: int, padding: Pair, spacing: int) -> tuple[np.ndarray, Pair, int]:
    """Which old tap, if any, each new tap is for each sub-pixel; the new padding; the outputs."""
    before, after = padding
    outputs = (length - 1) * spacing + before + after - taps + 2
    first, last = -(before // spacing), (spacing + taps - 2 - before) // spacing
    last = max(first, last)
    old_taps = spacing * np.arange(first, last + 1)[:, None] + before - np.arange(spacing)
    chosen = old_taps[..., None] == np.arange(taps)
    return chosen, (-first, max(-(-outputs // spacing) + last - length, 0)), outputs


def convolve(geometry: Geometry, spacing: Pair, x: Array, kernel: Array) -> Array:
    """The convolution of `x` with its pixels `spacing` apart, and zeros between them."""
    (down, above_below, rows), (across, left_right, columns) = map(
        _along, x.shape[1:3], geometry.size, geometry.padding, spacing
    )
    by_sub_pixel = jnp.einsum(
        "mpy,nqx,yxio->mnipqo", down.astype(x.dtype), across.astype(x.dtype), kernel
    )
    ordinary = Geometry((len(down), len(across)), padding=(above_below, left_right))
    y = conv.convolve(ordinary, x, by_sub_pixel.reshape(*by_sub_pixel.shape[:3], -1))
    batch, height, width, _ = y.shape
    y = y.reshape(batch, height, width, *spacing, -1).swapaxes(2, 3)
    return y.reshape(batch, height * spacing[0], width * spacing[1], -1)[:, :rows, :columns]
