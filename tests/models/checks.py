import functools

import jax
import numpy as np
import pytest
from flax import nnx

from uatr_jax.ops import cpu

# Not `signature`: where the kernels should run, a failed self-test must fail the tests too.
needs_kernels = pytest.mark.skipif(not cpu.instruction_set(), reason="needs an x86 CPU with AVX2")
# For programs that take far longer to compile than to run.
quick_jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def count_parameters(module):
    return sum(leaf.size for leaf in jax.tree.leaves(nnx.state(module, nnx.Param)))


def outputs_for(module, shape):
    """The shapes that a batch of two gives, without computing it."""
    x = jax.ShapeDtypeStruct((2, *shape), np.float32)
    return nnx.eval_shape(lambda module, x: module(x), module, x)


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def value_and_gradients(function, *arguments):
    y, pull_back = jax.vjp(function, *arguments)
    return y, *pull_back(noise(*y.shape, seed=1))


def assert_close(actual, expected, tolerance=2e-5):
    """Relative to the largest value of each array."""
    for ours, theirs in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        ours, theirs = np.float32(ours), np.float32(theirs)
        np.testing.assert_allclose(ours, theirs, atol=tolerance * np.abs(theirs).max() + 1e-7)


def calls_kernels(function, *arguments):
    return cpu.TARGET in jax.jit(lambda *given: function(*given)).lower(*arguments).as_text()
