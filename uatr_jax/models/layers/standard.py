"""Flax's layers with the defaults of the PyTorch code that the papers used."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from uatr_jax.models.layers.initialisers import fan_in, ones, zeros

Dense = functools.partial(nnx.Linear, kernel_init=fan_in(), bias_init=zeros)
Conv = functools.partial(nnx.Conv, use_bias=False, kernel_init=fan_in(), bias_init=zeros)
LayerNorm = functools.partial(nnx.LayerNorm, epsilon=1e-5, scale_init=ones, bias_init=zeros)


class BatchNorm(nnx.BatchNorm):
    """Its running statistics start as the plain mean of the first ten batches.

    Flax's momentum of 0.99 would leave a short run with little but the initial values.
    """

    def __init__(self, num_features: int, *, use_scale: bool = True, rngs: nnx.Rngs) -> None:
        super().__init__(
            num_features,
            momentum=0.9,
            use_scale=use_scale,
            scale_init=ones,
            bias_init=zeros,
            rngs=rngs,
        )
        self.batches = nnx.BatchStat(zeros(None, ()))

    @property  # type: ignore[override]
    def momentum(self) -> Array:
        return _momentum_after(self.batches[...], self.final_momentum)

    @momentum.setter
    def momentum(self, value: float) -> None:
        self.final_momentum = value

    def __call__(self, x: Array) -> Array:  # type: ignore[override]
        y = super().__call__(x)
        if not self.use_running_average:
            self.batches.set_value(self.batches[...] + 1)
        return y


@functools.partial(jax.jit, static_argnums=1)  # Traced once for all layers.
def _momentum_after(batches: Array, final: float) -> Array:
    return jnp.minimum(batches / (batches + 1), final)
