"""A user's config file, with the network that the first release's manual shows."""

import uatr_jax
from uatr_jax.models import Network, Outputs
from uatr_jax.models.layers import ConvReLU, Dense
from uatr_jax.sweeps import Variant


class Mine(Network):
    def __init__(self, input_shape, num_classes, *, width: int = 16, rngs):
        self.conv = ConvReLU(input_shape[-1], width, 5, stride=4, rngs=rngs)
        self.head = Dense(width, num_classes, rngs=rngs)

    def __call__(self, x, keys=None):
        embedding = self.conv(x).mean((1, 2), "float32")
        return Outputs(self.head(embedding), embedding)


def get_config():
    uatr_jax.register("mine", Mine)
    return uatr_jax.load_config("configs/bahtnet.py")


def get_sweeps():
    mine = Variant("mine", {"model": dict(name="mine", width=8)})
    return {"networks": [mine, Variant("small"), Variant("fewer", {"data.train_share": 0.5})]}
