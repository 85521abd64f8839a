"""Values passed between the stages of training."""

from typing import NamedTuple

from jaxtyping import Array, Float, Int, Key

PARTS = ("train", "validation", "test")

Keys = Key[Array, " b"] | None
"""A random key for each example in training, and None in evaluation."""


class Batch(NamedTuple):
    features: Float[Array, "b *shape"]
    labels: Int[Array, " b"]


class Outputs(NamedTuple):
    logits: Float[Array, "b classes"]
    embedding: Float[Array, "b width"]
