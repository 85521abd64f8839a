"""What training asks of a network."""

import inspect
from typing import Any, ClassVar

import jax
from flax import nnx
from jaxtyping import Array, Float

from uatr_jax.errors import UatrError
from uatr_jax.types import Keys, Outputs


class Frozen(nnx.Variable):
    """A parameter that is not trained."""


class Network(nnx.Module):
    """The base of classifiers, which are built as `Network(input_shape, num_classes, rngs=rngs)`.

    A subclass's other keyword-only arguments become the config's `model.*` keys, checked against
    their annotations. Its attribute `head` is what `train.frozen` trains, and what starts afresh
    when the rest is pretrained.

    Example:
        >>> from flax import nnx
        >>> from uatr_jax.models import Network, Outputs
        >>> class MeanSpectrum(Network):
        ...     def __init__(self, input_shape, num_classes, *, width: int = 16, rngs):
        ...         self.hidden = nnx.Linear(input_shape[0], width, rngs=rngs)
        ...         self.head = nnx.Linear(width, num_classes, rngs=rngs)
        ...
        ...     def __call__(self, x, keys=None):
        ...         embedding = nnx.relu(self.hidden(x.mean((2, 3))))
        ...         return Outputs(self.head(embedding), embedding)
        >>> uatr_jax.register("mean_spectrum", MeanSpectrum)
        >>> network = uatr_jax.build_network("mean_spectrum", (32, 48, 1), 4, width=8)
        >>> network(np.zeros((2, 32, 48, 1), np.float32)).embedding.shape
        (2, 8)
    """

    input_rank: ClassVar[int | None] = 3
    """Axes of one example: 3 for a map, 2 for `[steps, channels]`, 1 for a vector, None for any."""
    hub_weights: ClassVar[str] = ""
    """The repository on the Hugging Face hub that `train.start_from=pretrained` means."""
    frozen = False

    def __call__(self, x: Float[Array, "b *shape"], keys: Keys = None) -> Outputs:
        """Classifies a batch.

        Args:
            x: the front end's features, scaled, with the channels last.
            keys: a random key for each example in training, and None in evaluation.

        Returns:
            The logits, and the embeddings from which the head computed them.
        """
        raise NotImplementedError

    def freeze(self) -> None:
        """Leaves only the head to be trained."""
        self.frozen = True
        for path, layer in list(nnx.iter_modules(self)):
            for name, value in list(vars(layer).items()):
                if isinstance(value, nnx.Param) and (*path, name)[0] != "head":
                    setattr(layer, name, Frozen(value[...]))
        if not nnx.state(self, nnx.Param):
            raise UatrError(f"train.frozen needs a `head`, which {type(self).__name__} lacks.")
        self._hold_statistics()

    def train(self, **attributes: Any) -> None:
        super().train(**attributes)
        if self.frozen:
            self._hold_statistics()

    def _hold_statistics(self) -> None:
        for path, layer in nnx.iter_modules(self):
            if isinstance(layer, nnx.BatchNorm) and path[0] != "head":
                layer.use_running_average = True

    def penalty(self) -> Float[Array, ""] | float:
        """Computes a regulariser, which training adds to the mean loss of each batch.

        Returns:
            One number, which is 0 unless a subclass says otherwise.

        Example:
            >>> from flax import nnx
            >>> class Ridge(uatr_jax.models.Network):
            ...     def __init__(self, input_shape, num_classes, *, rngs):
            ...         self.head = nnx.Linear(input_shape[-1], num_classes, rngs=rngs)
            ...
            ...     def penalty(self):
            ...         return 0.01 * (self.head.kernel[...] ** 2).sum()
            >>> bool(Ridge((16,), 3, rngs=nnx.Rngs(0)).penalty() > 0)
            True
        """
        return 0.0

    def refit(self, embeddings: Float[Array, "n width"]) -> None:
        """Adapts the network in place, at the points of a run that `train.refit_at` lists.

        Args:
            embeddings: those of some training examples.

        Example:
            >>> from flax import nnx
            >>> class Centred(uatr_jax.models.Network):
            ...     def __init__(self, input_shape, num_classes, *, rngs):
            ...         self.centre = nnx.BatchStat(np.zeros(input_shape[-1], np.float32))
            ...
            ...     def refit(self, embeddings):
            ...         self.centre.set_value(embeddings.mean(axis=0))
            >>> network = Centred((2,), 3, rngs=nnx.Rngs(0))
            >>> network.refit(np.array([[0.0, 1.0], [2.0, 3.0]]))
            >>> network.centre[...].tolist()
            [1.0, 2.0]
        """


def as_network(kind: type[nnx.Module]) -> type[Network]:
    """A plain NNX module as a `Network`. Its constructor must be like one's.

    Its call need not take `keys`, and may return logits alone, which are then its embedding too.
    """
    if issubclass(kind, Network):
        return kind
    wanted = f"{kind.__name__}.__init__(self, input_shape, num_classes, *, rngs)"
    try:
        inspect.signature(kind.__init__).bind(None, (), 2, rngs=None)
    except TypeError as error:
        raise UatrError(f"A network is built as {wanted}, but: {error}.") from None
    forward: Any = kind.__call__
    takes_keys = "keys" in inspect.signature(forward).parameters

    def call(self: Any, x: Array, keys: Keys = None) -> Any:
        outputs = forward(self, x, keys=keys) if takes_keys else forward(self, x)
        if isinstance(outputs, tuple) and len(outputs) == len(Outputs._fields):
            return Outputs(*outputs)
        return Outputs(outputs, outputs) if isinstance(outputs, jax.Array) else outputs

    members = {
        "__call__": call,
        "__module__": kind.__module__,
        "input_rank": getattr(kind, "input_rank", None),
    }
    return type(kind)(kind.__name__, (kind, Network), members)  # type: ignore[misc]
