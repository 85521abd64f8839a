"""The joint 1-D CNN and LSTM (its paper's Table 3), initialised as Keras would."""

from typing import Annotated, Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float
from pydantic import Field

from uatr_jax.errors import UatrError
from uatr_jax.models.layers import Dense, dropout, lowerings, tile_max
from uatr_jax.models.layers.parameters import orthogonal
from uatr_jax.models.network import Network
from uatr_jax.ops import cpu, platform, reference
from uatr_jax.ops.geometry import Geometry
from uatr_jax.types import Keys, Outputs

Activation = Literal["sigmoid", "tanh"]

KERNEL = POOL = 3
CONV_WIDTHS = (64, 128)
LSTM_WIDTH = 32
# The paper's sequence has 20 steps. Without the CNN it has 192, which would compile for minutes.
MOST_UNROLLED = 24


def _convolve_then_pool(x: Array, kernel: Array) -> Array:
    if platform.name() in ("gpu", "tpu"):
        # As a product: cuDNN would take the weights' gradient with a window as long as the input.
        length = x.shape[2] - KERNEL + 1
        windows = jnp.concatenate([x[:, :, tap : tap + length] for tap in range(KERNEL)], axis=-1)
        return tile_max(lowerings.matmul(windows, jax.lax.collapse(kernel, 0, 3)), POOL)
    geometry = Geometry((1, KERNEL), padded=False)
    return tile_max(
        lowerings.fastest(geometry, x, kernel, platform.name())(geometry, x, kernel), POOL
    )


def _convolve_and_pool(x: Array, kernel: Array) -> Array:
    if not cpu.usable(x):
        return _convolve_then_pool(x, kernel)
    from uatr_jax.ops.cpu import pooled_conv, pooled_stem

    if x.shape[-1] == 1:
        return pooled_stem.convolve_and_pool(_convolve_then_pool, x, kernel)
    return pooled_conv.convolve_and_pool(POOL, x, kernel)


class ConvPool(nnx.Module):
    """An unpadded convolution, ReLU and max pooling, along a map of one row."""

    def __init__(self, inputs: int, outputs: int, *, rngs: nnx.Rngs) -> None:
        bound = (6 / (KERNEL * (inputs + outputs))) ** 0.5
        self.taps = Dense(KERNEL * inputs, outputs, bound=bound, rngs=rngs)

    @staticmethod
    def pooled_length(length: int) -> int:
        return (length - KERNEL + 1) // POOL

    def __call__(self, x: Float[Array, "b 1 steps inputs"]) -> Float[Array, "b 1 fewer outputs"]:
        kernel = self.taps.kernel[...].reshape(1, KERNEL, x.shape[-1], -1).astype(x.dtype)
        x = x[:, :, : POOL * self.pooled_length(x.shape[2]) + KERNEL - 1]
        # The bias and the ReLU commute with the pool, after which there is a third as much.
        return nnx.relu(_convolve_and_pool(x, kernel) + self.taps.bias[...].astype(x.dtype))  # type: ignore[index]


class LSTM(nnx.Module):
    """Gives its last output. `activation` acts on the candidate and on the cell, as in Keras."""

    def __init__(self, inputs: int, width: int, activation: Activation, *, rngs: nnx.Rngs) -> None:
        self.input = Dense(inputs, 4 * width, bound=(6 / (inputs + 4 * width)) ** 0.5, rngs=rngs)
        self.recurrent = orthogonal((width, 4 * width), rngs)
        self.tanh = activation == "tanh"

    def __call__(self, x: Float[Array, "b steps channels"]) -> Float[Array, "b width"]:
        # The state stays in float32: bfloat16 would lose what each step adds to the cell.
        recurrent = self.recurrent[...]
        drives = self.input(x).astype(recurrent.dtype)
        if cpu.usable(drives):
            from uatr_jax.ops.cpu import lstm

            return lstm.last_output(self.tanh, drives, recurrent)
        # A GPU launches each turn of a loop from the host, and a step without loops at once.
        unroll = MOST_UNROLLED if platform.name() == "gpu" else 1
        return reference.last_output(self.tanh, drives, recurrent, unroll)


class CNNLSTM(Network):
    """Reads a vector as a sequence. `cnn=False` and `lstm=False` are the paper's two baselines."""

    input_rank = 1

    def __init__(
        self,
        input_shape: tuple[int, ...],
        num_classes: int,
        *,
        cnn: bool = True,
        lstm: bool = True,
        activation: Activation = "sigmoid",
        dropout: Annotated[float, Field(ge=0, lt=1)] = 0.25,
        rngs: nnx.Rngs,
    ) -> None:
        if not (cnn or lstm):
            raise UatrError("The CNN-LSTM needs model.cnn or model.lstm; both are off.")
        [length], channels = input_shape, 1
        self.convs = nnx.List[ConvPool]()
        for width in CONV_WIDTHS if cnn else ():
            self.convs.append(ConvPool(channels, width, rngs=rngs))
            length, channels = ConvPool.pooled_length(length), width
        self.lstm = LSTM(channels, LSTM_WIDTH, activation, rngs=rngs) if lstm else None
        width = LSTM_WIDTH if lstm else length * channels
        self.head = Dense(width, num_classes, bound=(6 / (width + num_classes)) ** 0.5, rngs=rngs)
        self.rate = dropout

    def __call__(self, x: Float[Array, "b values"], keys: Keys = None) -> Outputs:
        x = x[:, None, :, None]
        for conv in self.convs:
            x = conv(x)
        if self.lstm:
            x = dropout(x[:, 0], self.rate if len(self.convs) else 0, keys, salt=0)
            embedding = self.lstm(x)
        else:
            embedding = jax.lax.collapse(x, 1).astype(self.head.kernel.dtype)
        return Outputs(self.head(dropout(embedding, self.rate, keys, salt=1)), embedding)
