import jax
import numpy as np
from flax import nnx


def count_parameters(module):
    return sum(leaf.size for leaf in jax.tree.leaves(nnx.state(module, nnx.Param)))


def outputs_for(module, shape):
    """The shapes that a batch of two gives, without computing it."""
    x = jax.ShapeDtypeStruct((2, *shape), np.float32)
    return nnx.eval_shape(lambda module, x: module(x), module, x)
