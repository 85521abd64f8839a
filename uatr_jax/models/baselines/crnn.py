"""A convolutional recurrent network: convolutions over the map, then an LSTM along time."""

from flax import nnx
from jaxtyping import Array, Float

from uatr_jax.models.baselines.stack import Map, Stack
from uatr_jax.models.cnn_lstm import LSTM
from uatr_jax.models.layers import ConvReLU, tile_max

WIDTHS, LSTM_WIDTH = (32, 64, 128, 128), 128


class Stage(nnx.Module):
    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        self.conv = ConvReLU(inputs, outputs, 3, rngs=rngs)

    def __call__(self, x: Map) -> Map:
        return tile_max(self.conv(x), 2)


class CRNN(Stack):
    def __init__(self, input_shape: tuple[int, ...], num_classes: int, *, rngs: nnx.Rngs) -> None:
        pairs = zip((input_shape[-1], *WIDTHS), WIDTHS, strict=False)
        rows = max(input_shape[0] >> len(WIDTHS), 1)
        self.lstm = LSTM(rows * WIDTHS[-1], LSTM_WIDTH, "tanh", rngs=rngs)
        super().__init__([Stage(*pair, rngs) for pair in pairs], LSTM_WIDTH, num_classes, 0.2, rngs)

    def pool(self, x: Map) -> Float[Array, "b width"]:
        return self.lstm(x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1))
