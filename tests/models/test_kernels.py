"""The Numba kernels against XLA's own operations."""

import concurrent.futures
import functools

import jax
import numpy as np
import optax
import pytest
from flax import nnx
from hypothesis import example, given, settings
from hypothesis import strategies as st

from uatr_jax import backend, kernels
from uatr_jax.kernels.geometry import Geometry
from uatr_jax.models.layers import BatchNorm, lowerings
from uatr_jax.training import bundling

pytestmark = pytest.mark.skipif(not kernels.signature(), reason="needs an x86 CPU with AVX2")


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def value_and_gradients(function, *arguments):
    y, pull_back = jax.vjp(function, *arguments)
    return y, *pull_back(noise(*y.shape, seed=1))


def assert_close(actual, expected):
    for ours, theirs in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5 * np.abs(theirs).max() + 1e-7)


@settings(max_examples=25)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(2, 13), st.integers(2, 13)),
    size=st.sampled_from([(1, 1), (3, 3), (6, 6), (1, 7), (5, 1)]),
    stride=st.integers(1, 3),
    dilation=st.integers(1, 2),
    channels=st.sampled_from(
        [
            (1, 1, 5),
            (1, 4, 4),
            (1, 13, 50),
            (1, 24, 70),
            (2, 3, 2),
            (8, 2, 4),
            (3, 32, 16),
            (21, 1, 1),
        ]
    ),
)
@example((4, 40, 37), (3, 3), 2, 1, (1, 40, 100))  # Many tasks.
@example((4, 40, 37), (3, 3), 1, 1, (100, 1, 1))
@example((2, 9, 11), (3, 3), 1, 1, (14, 4, 4))
@example((2, 9, 11), (3, 3), 2, 1, (9, 8, 8))
@example((2, 9, 11), (5, 1), 1, 2, (3, 2, 2))
@example((1, 3, 4), (3, 3), 1, 1, (1, 200, 130))  # Shared out by channels alone.
def test_a_convolution_and_its_gradients_equal_xlas(shape, size, stride, dilation, channels):
    groups, inputs, outputs = channels
    geometry = Geometry(size, stride, dilation, groups)
    x, kernel = noise(*shape, groups * inputs), noise(*size, inputs, groups * outputs)
    ours, theirs = (
        jax.jit(functools.partial(value_and_gradients, functools.partial(how, geometry)))(x, kernel)
        for how in (lowerings.compiled, lowerings.native)
    )
    assert_close(ours, theirs)


@pytest.mark.parametrize("activation", ["identity", "relu", "silu", "relu6", "hard_swish"])
@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_and_its_gradients_equal_the_plain_passes(activation, training):
    def normalise(x, scale, bias):
        norm = BatchNorm(21, activation)
        norm.scale, norm.bias, norm.use_running_average = (
            nnx.Param(scale),
            nnx.Param(bias),
            not training,
        )
        return norm(x)

    arguments = 1 + noise(3, 30, 31, 21), 3 * noise(21), noise(21, seed=2)
    both = jax.jit(lambda *given: (normalise(*given), value_and_gradients(normalise, *given)))
    assert kernels.TARGET in both.lower(*arguments).as_text()
    with backend.portable():
        assert kernels.TARGET not in both.lower(*arguments).as_text()
        expected = both(*arguments)
    assert_close(both(*arguments), expected)


def test_silu_holds_at_extremes_and_passes_nan_on():
    norm = BatchNorm(7, "silu")
    norm.use_running_average = True
    x = np.float32([[-1e6, -90, -1e-3, 20, 90, 1e6, np.nan]])
    np.testing.assert_allclose(norm(x), jax.nn.silu(x), rtol=1e-4, atol=1e-20)


def test_results_are_the_same_to_the_bit_when_many_threads_call_at_once():
    convolve = functools.partial(lowerings.compiled, Geometry((3, 3)))
    run = jax.jit(functools.partial(value_and_gradients, convolve))
    arguments = noise(4, 30, 30, 32), noise(3, 3, 32, 32)
    expected = jax.device_get(run(*arguments))
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        for result in pool.map(lambda _: jax.device_get(run(*arguments)), range(60)):
            np.testing.assert_equal(result, expected)


def test_bundling_small_parameters_changes_no_update():
    params = {"a": noise(3), "b": noise(200, 200), "c": noise(2, 17), "d": noise(1)}
    gradients, optimizer = jax.tree.map(np.cos, params), optax.adamw(0.1, weight_decay=0.1)
    _, state = optimizer.update(params, optimizer.init(params), params)
    updates, expected_state = optimizer.update(gradients, state, params)
    actual = jax.jit(functools.partial(bundling.update, optimizer))(gradients, state, params)
    assert_close(actual, (optax.apply_updates(params, updates), expected_state))
