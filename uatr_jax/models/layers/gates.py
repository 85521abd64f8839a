"""Gates that weigh a map's channels."""

from collections.abc import Callable

from flax import nnx
from jaxtyping import Array, Float

from uatr_jax.models.layers.standard import Dense


class SqueezeExcite(nnx.Module):
    """Scales each channel by a function of all the channels' means (Hu et al. 2018)."""

    def __init__(
        self,
        channels: int,
        hidden: int,
        activation: Callable[[Array], Array] = nnx.relu,
        gate: Callable[[Array], Array] = nnx.sigmoid,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        self.squeeze = Dense(channels, hidden, rngs=rngs)
        self.excite = Dense(hidden, channels, rngs=rngs)
        self.activation, self.gate = activation, gate

    def __call__(self, x: Float[Array, "b h w c"]) -> Float[Array, "b h w c"]:
        hidden = self.activation(self.squeeze(x.mean((1, 2))))
        return x * self.gate(self.excite(hidden))[:, None, None]
