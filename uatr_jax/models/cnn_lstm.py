"""The joint 1-D CNN and LSTM (its paper's Table 3), initialised as Keras would."""

from typing import Annotated, Literal

import jax
from flax import nnx
from jaxtyping import Array, Float
from pydantic import Field

from uatr_jax.errors import UatrError
from uatr_jax.models.layers import Conv, Dense, dropout
from uatr_jax.models.layers.initialisers import glorot, orthogonal
from uatr_jax.models.network import Network
from uatr_jax.ops.lstm import last_output
from uatr_jax.types import Keys, Outputs

Activation = Literal["sigmoid", "tanh"]

KERNEL = POOL = 3
CONV_WIDTHS = (64, 128)
LSTM_WIDTH = 32


class LSTM(nnx.Module):
    """Gives its last output. `activation` acts on the candidate and on the cell, as in Keras."""

    def __init__(self, inputs: int, width: int, activation: Activation, *, rngs: nnx.Rngs) -> None:
        self.input = Dense(inputs, 4 * width, kernel_init=glorot, rngs=rngs)
        self.recurrent = nnx.Param(orthogonal(rngs.params(), (width, 4 * width)))
        self.tanh = activation == "tanh"

    def __call__(self, x: Float[Array, "b steps channels"]) -> Float[Array, "b width"]:
        # The state stays in float32: bfloat16 would lose what each step adds to the cell.
        recurrent = self.recurrent[...]
        return last_output(self.tanh, self.input(x).astype(recurrent.dtype), recurrent)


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
        self.convs = nnx.List[nnx.Conv]()
        for width in CONV_WIDTHS if cnn else ():
            self.convs.append(
                Conv(
                    channels,
                    width,
                    KERNEL,
                    padding="VALID",
                    use_bias=True,
                    kernel_init=glorot,
                    rngs=rngs,
                )
            )
            length, channels = (length - KERNEL + 1) // POOL, width
        self.lstm = LSTM(channels, LSTM_WIDTH, activation, rngs=rngs) if lstm else None
        width = LSTM_WIDTH if lstm else length * channels
        self.head = Dense(width, num_classes, kernel_init=glorot, rngs=rngs)
        self.rate = dropout

    def __call__(self, x: Float[Array, "b values"], keys: Keys = None) -> Outputs:
        x = x[..., None]
        for conv in self.convs:
            x = nnx.max_pool(nnx.relu(conv(x)), (POOL,), (POOL,))
        if self.lstm:
            x = dropout(x, self.rate if len(self.convs) else 0, keys, salt=0)
            embedding = self.lstm(x)
        else:
            embedding = jax.lax.collapse(x, 1).astype(self.head.kernel.dtype)
        return Outputs(self.head(dropout(embedding, self.rate, keys, salt=1)), embedding)
