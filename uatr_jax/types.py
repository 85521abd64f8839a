"""Values passed between the stages of training."""

from typing import Any, NamedTuple

from jaxtyping import Array, Float, Int, Key

PARTS = ("train", "validation", "test")

Keys = Key[Array, " b"] | None
"""A random key for each example in training, and None in evaluation."""


class Batch(NamedTuple):
    """The examples of one step, or one device's share of them."""

    inputs: Float[Array, "b *shape"]
    """What the model takes: the front end's features, after the transforms."""
    labels: Any
    """A classifier's are the numbers of the classes. Any tree of `[b, ...]` arrays will do."""
    groups: Int[Array, " b"]
    """Each example's vessel or scene, numbered from 0 among those of the training part."""
    indices: Int[Array, " b"]
    """Each example's row in the dataset."""


class Outputs(NamedTuple):
    logits: Float[Array, "b classes"]
    embedding: Float[Array, "b width"]
