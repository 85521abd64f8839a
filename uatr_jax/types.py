"""Values passed between the stages of training."""

from typing import NamedTuple

from jaxtyping import Array, Float, Int

PARTS = ("train", "validation", "test")


class Batch(NamedTuple):
    features: Float[Array, "b *shape"]
    labels: Int[Array, " b"]


class Outputs(NamedTuple):
    logits: Float[Array, "b classes"]
    embedding: Float[Array, "b width"]
