"""A network together with the scaling of its input."""

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from uatr_jax.models.network import Network
from uatr_jax.types import Outputs


class Scaling(nnx.Variable):
    """A statistic of the training part's features: stored with the weights, never trained."""


class Classifier(nnx.Module):
    """Takes features in the front end's units, and runs the network in `precision`."""

    def __init__(self, network: Network, mean: np.ndarray, std: np.ndarray, precision: str) -> None:
        self.network = network
        self.mean = Scaling(jax.device_put(mean))
        self.std = Scaling(jax.device_put(std))
        self.precision = precision

    def __call__(self, features: Float[Array, "b *shape"]) -> Outputs:
        return self.network(((features - self.mean[...]) / self.std[...]).astype(self.precision))
