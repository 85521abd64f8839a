"""Objectives: what a train step minimises.

One is a function `(model, batch, key, progress) -> (loss, metrics)`, or an `Objective` if it has
parameters or state of its own.

Example:
    >>> def small_embeddings(model, batch, key, progress, *, weight: float = 0.01):
    ...     outputs = model(batch.inputs)
    ...     size = (outputs.embedding**2).mean()
    ...     return model.loss(outputs, batch.labels).mean() + weight * size, {"size": size}
    >>> uatr_jax.register("small_embeddings", small_embeddings)
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Float, Int, Key

from uatr_jax.config.registry import Registry, parameters_of
from uatr_jax.data import transforms
from uatr_jax.losses import Loss
from uatr_jax.ops.accelerate import accelerate
from uatr_jax.types import Batch, Outputs

if TYPE_CHECKING:
    from uatr_jax.training.context import Context

__all__ = ["OBJECTIVES", "Batch", "Objective", "TrainingModel", "supervised"]

Result = tuple[Float[Array, ""], Mapping[str, Array]]
Tree = TypeVar("Tree")

# Keeps the keys of further passes apart from the salts of dropout and of the transforms.
_PASS_SALT = 2_000_003


@dataclasses.dataclass
class TrainingModel:
    """The model as an objective sees it in one step: in training mode, with that step's keys.

    Attributes:
        network: the NNX module, which a penalty on the weights needs.

    Example:
        This objective draws together the embeddings of a class, over the batch of all devices.

        >>> def pull_together(model, batch, key, progress):
        ...     outputs = model(batch.inputs)
        ...     others, their_labels = model.whole_batch((outputs.embedding, batch.labels))
        ...     distances = ((outputs.embedding[:, None] - others) ** 2).mean(-1)
        ...     pull = (distances * (batch.labels[:, None] == their_labels)).mean()
        ...     return model.loss(outputs, batch.labels).mean() + pull, {"pull": pull}
        >>> uatr_jax.register("pull_together", pull_together)
    """

    module: Any
    """The network with the scaling of its input."""
    keys: Key[Array, " b"]
    """A random key for each example, which does not depend on the number of devices."""
    places: Int[Array, " b"]
    """Where this device's examples lie in the whole batch."""
    configured_loss: Loss | None
    progress: Array
    axis: str | None = None
    _passes: int = 0

    @property
    def network(self) -> Any:
        return self.module.network

    def __call__(self, inputs: Float[Array, "b *shape"]) -> Outputs:
        """Runs the network, with new dropout masks in each call.

        Args:
            inputs: `batch.inputs`, or any other features of that kind.

        Returns:
            Their logits and embeddings.
        """
        keys = self.keys
        if self._passes or len(inputs) != len(keys):
            keys = jax.vmap(jax.random.fold_in, (0, None))(keys, _PASS_SALT + self._passes)
            turns, examples = jnp.divmod(jnp.arange(len(inputs)), len(keys))
            keys = jax.vmap(jax.random.fold_in)(keys[examples], turns)
        self._passes += 1
        return self.module(inputs, keys)

    def loss(self, outputs: Outputs, labels: Int[Array, " b"]) -> Float[Array, " b"]:
        """Computes the loss that the config's `loss.*` keys describe.

        Args:
            outputs: what a call of this model gave.
            labels: the examples' labels, as in `batch.labels`.

        Returns:
            A value for each example.
        """
        assert self.configured_loss is not None
        return self.configured_loss.in_training(outputs, labels, self.progress)

    def whole_batch(self, arrays: Tree) -> Tree:
        """Joins the devices' shares of a batch, for a term that relates examples to each other.

        Args:
            arrays: any tree of arrays with a row for each of this device's examples.

        Returns:
            The same tree with the rows of all devices. With one device it is unchanged.
        """
        return lax.all_gather(arrays, self.axis, tiled=True) if self.axis else arrays


class Objective(nnx.Module):
    """An objective with parameters or state of its own, built as `Mine(context, **options)`.

    Its `nnx.Param`s are trained with the network's, and its other variables are carried from step
    to step. Checkpoints hold both, and the finished model holds neither. Keyword-only arguments
    of `__init__` become the config's `objective.*` keys.

    Args:
        context: describes the run, with its classes, groups and size of embedding.

    Example:
        >>> from flax import nnx
        >>> class Centres(uatr_jax.objectives.Objective):
        ...     def __init__(self, context, *, weight: float = 0.01):
        ...         shape = (len(context.classes), context.embedding_size)
        ...         self.centres, self.weight = nnx.Param(np.zeros(shape, np.float32)), weight
        ...
        ...     def __call__(self, model, batch, key, progress):
        ...         outputs = model(batch.inputs)
        ...         spread = ((outputs.embedding - self.centres[batch.labels]) ** 2).sum(1).mean()
        ...         loss = model.loss(outputs, batch.labels).mean() + self.weight * spread
        ...         return loss, {"spread": spread}
        >>> uatr_jax.register("centres", Centres)
    """

    def __init__(self, context: "Context") -> None:
        pass

    def __call__(self, model: TrainingModel, batch: Batch, key: Array, progress: Array) -> Result:
        """Computes what one step minimises. A subclass must define this.

        Args:
            model: gives `Outputs` for inputs, and has the config's loss as `model.loss`.
            batch: `inputs`, `labels`, `groups` and `indices`.
            key: a random key, new in each step.
            progress: the share of the run's steps that is done, from 0 to 1.

        Returns:
            The batch's mean loss, and metrics that each epoch's row holds as `train_NAME`.
        """
        raise NotImplementedError


class Stateless(Objective):
    """A plain function with its options."""

    def __init__(self, function: Callable[..., Result], /, **options: Any) -> None:
        self.function = nnx.static(function)
        self.options = nnx.static(tuple(options.items()))

    def __call__(self, model: TrainingModel, batch: Batch, key: Array, progress: Array) -> Result:
        return self.function(model, batch, key, progress, **dict(self.options))


def supervised(
    model: TrainingModel, batch: Batch, key: Array, progress: Array, *, mixup: float = 0.0
) -> Result:
    """The default objective: the config's loss, with mixup if the config asks for it.

    Args:
        model: the model in training mode.
        batch: the step's examples.
        key: a random key, new in each step.
        progress: the share of the run's steps that is done, from 0 to 1.
        mixup: the value of `augment.mixup`, where 0 is off.

    Returns:
        The batch's mean loss, and its `accuracy` as a metric.

    Example:
        An objective of your own can add a term to it, and so keep mixup.

        >>> from uatr_jax.objectives import supervised
        >>> def sparse_head(model, batch, key, progress, *, mixup: float = 0.0):
        ...     loss, metrics = supervised(model, batch, key, progress, mixup=mixup)
        ...     return loss + 1e-3 * abs(model.network.head.kernel[...]).sum(), metrics
        >>> uatr_jax.register("sparse_head", sparse_head)
    """
    inputs = batch.inputs
    targets: list[tuple[Array, Array | float]] = [(batch.labels, 1.0)]
    if mixup:
        # With the example before it in the whole batch, whichever device holds that.
        whole = model.whole_batch((inputs, batch.labels))
        others, other_labels = (part[model.places - 1] for part in whole)
        inputs, share = transforms.mixup(mixup, inputs, others, model.keys)
        targets = [(batch.labels, share), (other_labels, 1 - share)]
    outputs = model(inputs)
    loss = jnp.mean(sum(share * model.loss(outputs, labels) for labels, share in targets))
    if batch.labels.ndim == 2:  # Several labels, all of which must be right.
        return loss, {"accuracy": ((outputs.logits > 0) == batch.labels).all(-1).mean()}
    return loss, {"accuracy": (outputs.logits.argmax(-1) == batch.labels).mean()}


OBJECTIVES = Registry[Objective]("objective", {"supervised": supervised}, ("rngs", "mixup"))


def takes(name: str, argument: str) -> bool:
    return any(one.name == argument for one in parameters_of(OBJECTIVES.lookup(name)))


def build(settings: Mapping[str, Any], context: "Context", mixup: float = 0.0) -> Objective:
    """From a resolved config's `objective` section."""
    options = dict(settings)
    name = options.pop("name")
    if takes(name, "mixup"):
        options["mixup"] = mixup
    if not isinstance(part := OBJECTIVES.lookup(name), type):
        return Stateless(part, **options)
    if takes(name, "rngs"):
        options["rngs"] = context.rngs
    objective = part(context, **options)
    for path, layer in list(nnx.iter_modules(objective)):
        if path:  # Its own call is no layer's: it takes the model, which is accelerated already.
            accelerate(layer)
    # As a step will return them. A checkpoint can hold a key of Flax's dropout only as numbers.
    nnx.update(objective, jax.tree.map(jax.random.key_data, nnx.state(objective, nnx.RngKey)))
    nnx.update(objective, jax.device_put(nnx.state(objective)))
    return objective
