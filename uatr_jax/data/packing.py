"""Features in 16 bits, for networks that compute in 16 bits.

Each bin of each example is counted in 65,535 steps between its own extremes. Over 80 dB a step is
0.001 dB, where bfloat16 would have 0.5 dB, and no example depends on another.
"""

import dataclasses
import math

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, UInt16

STEPS = 2**16 - 1


@dataclasses.dataclass(frozen=True)
class Packing:
    shape: tuple[int, ...]
    """Of one example."""
    axes: tuple[int, ...]
    """Those along which its values share a range."""

    @property
    def _ranges_shape(self) -> tuple[int, ...]:
        return tuple(1 if axis in self.axes else side for axis, side in enumerate(self.shape))

    @property
    def width(self) -> int:
        """The values, then each range's start and step as halves of a float32."""
        return math.prod(self.shape) + 4 * math.prod(self._ranges_shape)

    def pack(self, features: Float[Array, "b *shape"]) -> UInt16[Array, "b width"]:
        axes = tuple(1 + axis for axis in self.axes)
        start = features.min(axes, keepdims=True)
        step = (features.max(axes, keepdims=True) - start) / STEPS
        counts = jnp.round((features - start) / jnp.where(step > 0, step, 1)).clip(0, STEPS)
        ranges = lax.bitcast_convert_type(jnp.stack([start, step], 1), jnp.uint16)
        return jnp.hstack([lax.collapse(counts.astype(jnp.uint16), 1), lax.collapse(ranges, 1)])

    def unpack(self, packed: UInt16[Array, "*b width"]) -> Float[Array, "..."]:
        batch = packed.shape[:-1]
        counts, halves = jnp.split(packed, [math.prod(self.shape)], axis=-1)
        halves = halves.reshape(*batch, 2, *self._ranges_shape, 2)
        start, step = jnp.unstack(lax.bitcast_convert_type(halves, jnp.float32), axis=len(batch))
        return start + step * counts.reshape(*batch, *self.shape)
