"""A network together with the scaling of its input, and the precision that it runs in."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from uatr_jax import ops
from uatr_jax.errors import UatrError
from uatr_jax.models.network import Network
from uatr_jax.ops.accelerate import accelerate
from uatr_jax.ops.precision import multiply_adds, of_activations, products_in
from uatr_jax.types import Keys, Outputs

# Deviations from the training mean at which float16 cuts its input, to leave the layers room.
FLOAT16_REACH = 256

Model = TypeVar("Model", bound=nnx.Module)


class Scaling(nnx.Variable):
    """A statistic of the training set's features: stored with the weights, never trained."""


def compute_in(network: Network, precision: str) -> None:
    """Sets the `dtype` of each layer that has none, and so would promote its input to float32.

    The head stays in float32, and so do recurrent cells, whose state must keep its type. Where
    only products are rounded, as on a CPU, it is those layers that are marked instead. Either way,
    call the network under `products_in(precision)`, on input of type `of_activations(precision)`.
    """
    if precision == "float32":
        return
    layers = list(nnx.iter_modules(network))
    spared = [("head",), *(path for path, layer in layers if isinstance(layer, nnx.RNNCellBase))]
    only_products = of_activations(precision) != precision
    for path, layer in layers:
        if not hasattr(layer, "param_dtype"):
            continue
        is_spared = any(path[: len(start)] == start for start in spared)
        follows = getattr(layer, "dtype", "") is None and not is_spared
        if follows and not only_products:
            layer.dtype = jnp.dtype(precision)  # type: ignore[attr-defined]
        elif only_products and not follows and getattr(layer, "precision", "") is None:
            layer.precision = "highest"  # type: ignore[attr-defined]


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
        compute_in(network, precision)
        self.network = accelerate(network)
        self.rescale(mean, std)
        self.precision, self.input_type = precision, of_activations(precision)
        self.resize = resize

    def rescale(self, mean: np.ndarray, std: np.ndarray) -> None:
        self.mean = Scaling(jax.device_put(mean))
        self.std = Scaling(jax.device_put(std))

    def train(self, **attributes: Any) -> None:
        super().train(**attributes)
        self.network.train(**attributes)

    def prepare(self, features: Float[Array, "b *shape"]) -> Float[Array, "b *resized"]:
        """What the network is given."""
        scaled = (features - self.mean[...]) / self.std[...]
        if self.precision == "float16":
            scaled = scaled.clip(-FLOAT16_REACH, FLOAT16_REACH)
        return self.resize(scaled.astype(self.input_type))

    def __call__(self, features: Float[Array, "b *shape"], keys: Keys = None) -> Outputs:
        with products_in(self.precision):
            outputs = self.network(self.prepare(features), keys)
        if not isinstance(outputs, Outputs) or {part.ndim for part in outputs} != {2}:
            raise UatrError(
                f"{type(self.network).__name__} must return uatr_jax.models.Outputs(logits, "
                "embedding), each with a row for each example."
            )
        return Outputs(
            *(part.astype(jnp.promote_types(part.dtype, np.float32)) for part in outputs)
        )


def graph_at_rest(model: Model) -> nnx.GraphDef[Model]:
    """For merging with weights, in evaluation mode. `model` itself is left as it is."""
    evaluating = nnx.clone(model)
    evaluating.eval()
    return nnx.graphdef(evaluating)


def runs_in(network: Network, shape: tuple[int, ...], precision: str) -> bool:
    """Whether most of the network's multiply-adds would really be done in `precision`.

    Code such as `x @ self.weights` promotes a 16-bit input back to float32.
    """
    if precision == "float32":
        return True
    with ops.portable():
        model = Classifier(nnx.clone(network), np.zeros(()), np.ones(()), precision)
        model.eval()
        graph, state = nnx.split(model)
        traced = jax.make_jaxpr(lambda state, x: nnx.merge(graph, state)(x))(
            state, np.zeros((1, *shape), np.float32)
        )
    work = multiply_adds(traced.jaxpr)
    return 2 * work[precision] >= work.total()
