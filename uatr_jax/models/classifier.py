"""A network together with the scaling of its input."""

from collections.abc import Callable

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from uatr_jax.errors import UatrError
from uatr_jax.models.network import Network
from uatr_jax.types import Keys, Outputs


class Scaling(nnx.Variable):
    """A statistic of the training part's features: stored with the weights, never trained."""


class Classifier(nnx.Module):
    """Takes a front end's compact features, and runs the network in `precision`."""

    def __init__(
        self,
        network: Network,
        mean: np.ndarray,
        std: np.ndarray,
        precision: str,
        resize: Callable[[Array], Array] = lambda features: features,
    ) -> None:
        self.network = network
        self.mean = Scaling(jax.device_put(mean))
        self.std = Scaling(jax.device_put(std))
        self.precision = precision
        self.resize = resize

    def __call__(self, features: Float[Array, "b *shape"], keys: Keys = None) -> Outputs:
        scaled = (features - self.mean[...]) / self.std[...]
        outputs = self.network(self.resize(scaled.astype(self.precision)), keys)
        if not isinstance(outputs, Outputs) or {part.ndim for part in outputs} != {2}:
            raise UatrError(
                f"{type(self.network).__name__} must return uatr_jax.models.Outputs(logits, "
                "embedding), each with a row for each example."
            )
        return outputs
