"""A head for the embeddings of a pretrained network."""

from flax import nnx
from jax import Array

from uatr_jax.models.layers.initialisers import uniform
from uatr_jax.models.layers.standard import BatchNorm, Dense


class StandardisingHead(nnx.Module):
    """A linear layer after BatchNorm, so that one learning rate suits embeddings of any scale."""

    def __init__(self, width: int, classes: int, *, rngs: nnx.Rngs) -> None:
        self.norm = BatchNorm(width, rngs=rngs)
        self.dense = Dense(width, classes, kernel_init=uniform(1e-3), rngs=rngs)

    def __call__(self, x: Array) -> Array:
        return self.dense(self.norm(x))
