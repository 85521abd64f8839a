import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy.interpolate import BSpline

from tests.models.checks import kernels_in, quick_jit
from uatr_jax import accelerate
from uatr_jax.models.layers import KAN, BatchNorm, kan
from uatr_jax.ops import conv, cpu, platform, pool, reference
from uatr_jax.ops.geometry import Geometry


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_same_function(ours, reference, *inputs):
    """In value, and in the gradient for every input."""

    def with_gradients(function):
        def run(*inputs):
            y, backward = jax.vjp(function, *inputs)
            return y, *backward(normal(*y.shape, seed=9))

        return quick_jit(run)(*inputs)

    for actual, expected in zip(with_gradients(ours), with_gradients(reference), strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-5 * np.abs(expected).max())


@pytest.fixture(autouse=True)
def without_kernels(monkeypatch):
    monkeypatch.setattr(cpu, "signature", lambda: "")


@pytest.mark.parametrize(
    ("inputs", "outputs", "geometry", "convolves"),
    [
        (64, 128, Geometry.centred((3, 3), groups=32), True),
        (18, 30, Geometry((5, 2), (2, 1), ((0, 3), (2, 1)), (1, 2), 6), True),
        (32, 32, Geometry.centred((3, 3), stride=2, groups=32), True),
        (8, 8, Geometry((2, 2), padding=((0, 1), (0, 1)), groups=8), True),
        (3, 8, Geometry.centred((6, 6), stride=2), True),
        (8, 8, Geometry.centred((1, 21), groups=8), False),
        (8, 8, Geometry.centred((3, 3), dilation=5, groups=8), False),
        (8, 12, Geometry((1, 1), (2, 3)), False),
    ],
)
def test_each_cpu_lowering_equals_xlas_convolution(inputs, outputs, geometry, convolves):
    x = normal(2, 8, 7, inputs)
    kernel = normal(*geometry.size, inputs // geometry.groups, outputs, seed=1)
    ours, xlas = (functools.partial(own.convolve, geometry) for own in (conv, reference))
    assert_same_function(ours, xlas, x, kernel)
    assert ("convolution" in kernels_in(ours, x, kernel)) == convolves


@pytest.mark.parametrize("shape", [(2, 8, 7, 16), (2, 5, 12, 3)])
@pytest.mark.parametrize(
    "before",
    [lambda x: jnp.round(x), lambda x: (x - x.mean((0, 1, 2))) * x.std((0, 1, 2)) + 0.1],
    ids=["ties", "arithmetic that XLA fuses"],
)
def test_max_pool_equals_flaxs(shape, before):
    def reference(x):
        return nnx.max_pool(x, (3, 3), (2, 2), [(1, 1), (1, 1)])

    x, max_pool = normal(*shape), functools.partial(pool.max_pool, Geometry.centred((3, 3), 2))
    assert_same_function(max_pool, reference, before(x))
    assert_same_function(lambda x: max_pool(before(x)), lambda x: reference(before(x)), x)


@pytest.mark.parametrize("prepare", [accelerate, lambda layer: layer], ids=["fast", "plain"])
def test_batch_norm_evaluates_with_the_mean_of_ten_batches_then_a_moving_one(prepare):
    layer, batches = prepare(BatchNorm(3, rngs=nnx.Rngs(0))), 3 * normal(11, 8, 3) + 2
    for batch in batches:
        layer(batch)
    layer.eval()
    mean, var = (
        0.9 * each[:10].mean(0) + 0.1 * each[10] for each in (batches.mean(1), batches.var(1))
    )
    x = normal(2, 3)
    np.testing.assert_allclose(layer(x), (x - mean) / np.sqrt(var + 1e-5), atol=1e-5)


def test_spline_bases_equal_scipys_on_uneven_knots():
    knots, x = np.sort(normal(12)), np.linspace(-3, 3, 50, dtype=np.float32)
    expected = [BSpline.basis_element(knots[i : i + 5], extrapolate=False)(x) for i in range(8)]
    actual = jax.jit(kan.b_splines)(x[:, None], knots[None])[:, 0]
    np.testing.assert_allclose(actual, np.nan_to_num(expected).T, atol=1e-5)


def test_the_kan_penalty_is_l1_plus_entropy():
    layer = kan.KANLayer(2, 1, rngs=nnx.Rngs(0))
    layer.spline[...] = jnp.broadcast_to(jnp.array([-1.0, 3.0])[:, None, None], (2, 8, 1))
    assert layer.penalty() == pytest.approx(4 - 0.25 * np.log(0.25) - 0.75 * np.log(0.75))


@pytest.mark.parametrize("examples", [1, 300])
def test_a_grid_update_follows_the_data_and_keeps_the_function(examples):
    network = KAN((6, 3), rngs=nnx.Rngs(0))
    [layer] = network.layers
    layer.base[...] *= 0
    x = 0.2 * normal(examples, 6) + np.arange(6, dtype=np.float32)
    before = network(x)
    nnx.jit(KAN.update_grid)(network, x)
    assert (np.diff(layer.knots[...]) > 0).all()
    middle = layer.knots[...][:, 5:7].mean(1)
    np.testing.assert_allclose(middle, np.median(layer.norm(x), axis=0), atol=0.05)
    np.testing.assert_allclose(network(x), before, atol=0.01 * np.abs(before).max())


def test_a_strided_pointwise_convolution_is_left_to_xla_on_a_gpu():
    x, convolve = np.zeros((1, 1, 8, 8), np.float16), conv.convolve
    with platform.tracing_for("gpu"):
        assert "convolution" in kernels_in(
            functools.partial(convolve, Geometry((1, 1), (2, 2))), x, x
        )
