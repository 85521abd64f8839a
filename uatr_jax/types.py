"""Values passed between the stages of training."""

from typing import Any, NamedTuple

from jaxtyping import Array, Float, Int, Key

PARTS = ("train", "validation", "test")

Keys = Key[Array, " b"] | None
"""A random key for each example in training, and None in evaluation."""


class Batch(NamedTuple):
    """The examples of one training step, or one device's share of them.

    Attributes:
        inputs: what the model takes, which is the front end's features after the transforms.
        labels: the number of each example's class. In a multi-label run it is `[batch, classes]`
            of 0 and 1, and for another task any tree of `[batch, ...]` arrays.
        groups: each example's vessel or scene, numbered from 0 among those of the training set.
        indices: each example's row in the dataset.

    Example:
        An objective can use the groups, as here to minimise the loss of the worst vessel.

        >>> def worst_vessel(model, batch, key, progress):
        ...     losses = model.loss(model(batch.inputs), batch.labels)
        ...     same = batch.groups[:, None] == batch.groups
        ...     return ((same * losses).sum(1) / same.sum(1)).max(), {}
        >>> uatr_jax.register("worst_vessel", worst_vessel)
    """

    inputs: Float[Array, "b *shape"]
    labels: Any
    groups: Int[Array, " b"]
    indices: Int[Array, " b"]


class Outputs(NamedTuple):
    """What a network gives for a batch.

    Attributes:
        logits: `[batch, classes]`, before any softmax or sigmoid.
        embedding: `[batch, width]`, the vectors that the head was given.

    Example:
        >>> network = uatr_jax.build_network("small_cnn", (32, 48, 1), 4, width=16)
        >>> logits, embedding = network(np.zeros((2, 32, 48, 1), np.float32))
        >>> logits.shape, len(embedding)
        ((2, 4), 2)
    """

    logits: Float[Array, "b classes"]
    embedding: Float[Array, "b width"]
