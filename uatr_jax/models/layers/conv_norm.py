"""A convolution with its norm and activation."""

import functools
from collections.abc import Callable

from flax import nnx
from jaxtyping import Array, Float

from uatr_jax.models.layers.standard import BatchNorm, Conv

Activation = Callable[[Array], Array]


class ConvNorm(nnx.Module):
    """A square convolution, padded equally on both sides, then BatchNorm and an activation."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        *,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
        activation: Activation | None = None,
        use_scale: bool = True,
        rngs: nnx.Rngs,
    ) -> None:
        self.conv = Conv(
            inputs,
            outputs,
            (kernel, kernel),
            stride,
            padding=dilation * (kernel - 1) // 2,
            kernel_dilation=dilation,
            feature_group_count=groups,
            rngs=rngs,
        )
        self.norm = BatchNorm(outputs, use_scale=use_scale, rngs=rngs)
        self.activation = activation

    def __call__(
        self, x: Float[Array, "b h w inputs"], plus: Array | None = None
    ) -> Float[Array, "b y x outputs"]:
        """`plus`, a shortcut, is added before the activation."""
        x = self.norm(self.conv(x))
        if plus is not None:
            x = x + plus
        return self.activation(x) if self.activation else x


ConvReLU = functools.partial(ConvNorm, activation=nnx.relu)
ConvSiLU = functools.partial(ConvNorm, activation=nnx.silu)
