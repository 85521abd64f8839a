import functools
import re

import jax
import numpy as np
import pytest
from flax import nnx
from jax.flatten_util import ravel_pytree

from uatr_jax import accelerate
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


class Layers(nnx.Module):
    """Named layers, and a function of the module and its inputs."""

    def __init__(self, forward, **layers):
        self.forward = forward
        for name, layer in layers.items():
            setattr(self, name, layer)

    def __call__(self, *inputs):
        return self.forward(self, *inputs)


def _operations(lowered):
    """The names of a program's operations, and those of the kernels that it calls."""
    text = lowered.as_text(debug_info=True)
    names = re.findall(r"stablehlo\.\w+|uatr_jax_kernel|\b\w+\.\w+(?=\)*/ffi_call)", text)
    return " ".join(sorted(set(names)))


def kernels_in(function, *arguments):
    return _operations(jax.jit(lambda *given: function(*given)).lower(*arguments))


def assert_as_flax(module, *inputs, tolerance=5e-5):
    """In its result, its new statistics and every gradient. Gives the operations that it uses.

    The weights are first moved off their initial values, whose zeros and ones would hide slips.
    """
    _, params, rest = nnx.split(module, nnx.Param, ...)
    params = jax.tree.map(lambda own: np.asarray(own) + 0.1 * noise(*own.shape), params)

    def lowered(module):
        graph = nnx.graphdef(module)

        def run(params, rest, inputs):
            def forward(params, inputs):
                own = nnx.merge(graph, params, rest, copy=True)
                return own(*inputs), nnx.state(own, nnx.BatchStat)

            y, pull_back, stats = jax.vjp(forward, params, inputs, has_aux=True)
            of_params, of_inputs = pull_back(noise(*y.shape, seed=1))
            # As one array, since a bias before BatchNorm has only rounding for a gradient.
            return y, stats, ravel_pytree(of_params)[0] if params else (), of_inputs

        return quick_jit(run).lower(params, rest, inputs)

    ours, flaxs = lowered(accelerate(nnx.clone(module))), lowered(module)
    assert_close(*(one.compile()(params, rest, inputs) for one in (ours, flaxs)), tolerance)
    return _operations(ours)
