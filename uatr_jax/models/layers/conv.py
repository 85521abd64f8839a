"""Convolutions and dense layers."""

import functools
import math

from flax import nnx
from jaxtyping import Array, Float

from uatr_jax.models.layers import lowerings
from uatr_jax.models.layers.norm import Activation, BatchNorm
from uatr_jax.models.layers.parameters import constant, floating, uniform
from uatr_jax.ops import platform


class Dense(nnx.Module):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        bias: bool = True,
        bound: float | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        self.kernel = uniform((inputs, outputs), bound or inputs**-0.5, rngs)
        self.bias = nnx.Param(constant(outputs, 0)) if bias else None

    def __call__(self, x: Float[Array, "*b inputs"]) -> Float[Array, "*b outputs"]:
        x = floating(x)
        y = lowerings.matmul(x, self.kernel[...].astype(x.dtype))
        return y if self.bias is None else y + self.bias[...].astype(x.dtype)


class Conv(nnx.Module):
    """A 2-D convolution without bias, padded as `dilation * (kernel - 1) // 2` on each side.

    The kernel is `[height, width, inputs / groups, outputs]` on every platform; only the way it
    is computed differs. `native = True` forces `lax.conv_general_dilated`.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int | tuple[int, int],
        *,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
        gain: float = 1.0,
        rngs: nnx.Rngs,
    ) -> None:
        size = (kernel, kernel) if isinstance(kernel, int) else kernel
        shape = (*size, inputs // groups, outputs)
        self.kernel = uniform(shape, gain * math.prod(shape[:3]) ** -0.5, rngs)
        self.geometry = lowerings.Geometry(size, stride, dilation, groups)
        self.native = False

    def lowering(self, x: Array) -> lowerings.Lowering:
        if self.native:
            return lowerings.native
        return lowerings.fastest(self.geometry, x, self.kernel[...], platform.name())

    def __call__(self, x: Float[Array, "b h w inputs"]) -> Float[Array, "b y x outputs"]:
        x = floating(x)
        return self.lowering(x)(self.geometry, x, self.kernel[...].astype(x.dtype))


class ConvNorm(nnx.Module):
    """A convolution, then BatchNorm and an activation."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        *,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
        activation: Activation = "identity",
        scaled: bool = True,
        rngs: nnx.Rngs,
    ) -> None:
        self.conv = Conv(
            inputs, outputs, kernel, stride=stride, dilation=dilation, groups=groups, rngs=rngs
        )
        self.norm = BatchNorm(outputs, activation, scaled)

    def __call__(
        self, x: Float[Array, "b h w inputs"], plus: Array | None = None
    ) -> Float[Array, "b y x outputs"]:
        """`plus`, a shortcut, is added before the activation."""
        if self.conv.lowering(x) is not lowerings.compiled:
            return self.norm(self.conv(x), plus)
        from uatr_jax.ops.cpu import conv

        kernel = self.conv.kernel[...].astype(x.dtype)
        geometry, x, kernel = lowerings.for_kernels(self.conv.geometry, x, kernel)
        if not self.norm.at_rest:
            y, *moments = conv.convolve(geometry, x, kernel, True)
            return self.norm(y, plus, moments)
        activation, terms = self.norm.activation, self.norm.stored_terms
        return conv.convolve_and_normalise(geometry, activation, x, kernel, terms, plus)


ConvReLU = functools.partial(ConvNorm, activation="relu")
ConvSiLU = functools.partial(ConvNorm, activation="silu")
