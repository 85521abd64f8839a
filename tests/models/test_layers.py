import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy.interpolate import BSpline

from uatr_jax.models.layers import KAN, BatchNorm, LayerNorm, box_blur, kan, lowerings, max_pool
from uatr_jax.ops import platform


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_same_function(ours, reference, *inputs):
    """In value, and in the gradient for every input."""

    def with_gradients(function):
        def run(*inputs):
            y, backward = jax.vjp(function, *inputs)
            return y, *backward(normal(*y.shape, seed=9))

        return jax.jit(run)(*inputs)

    for actual, expected in zip(with_gradients(ours), with_gradients(reference), strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("inputs", "outputs", "size", "stride", "dilation", "groups", "lowering"),
    [
        (64, 128, (3, 3), 1, 1, 32, "packed"),
        (32, 64, (3, 3), 2, 1, 8, "packed"),
        (64, 64, (3, 3), 1, 1, 2, "packed"),
        (18, 30, (5, 3), 2, 2, 6, "packed"),
        (32, 32, (3, 3), 2, 1, 32, "packed"),
        (3, 8, (7, 7), 2, 1, 1, "packed"),
        (3, 8, (6, 6), 2, 1, 1, "packed"),
        (8, 8, (5, 5), 1, 1, 8, "depthwise"),
        (8, 8, (1, 21), 1, 1, 8, "depthwise"),
        (8, 8, (3, 3), 1, 5, 8, "depthwise"),
        (8, 12, (1, 1), 2, 1, 1, "pointwise"),
    ],
)
def test_each_cpu_lowering_equals_xlas_convolution(
    inputs, outputs, size, stride, dilation, groups, lowering
):
    x, kernel = normal(2, 8, 7, inputs), normal(*size, inputs // groups, outputs, seed=1)
    geometry = lowerings.Geometry(size, stride, dilation, groups)
    with platform.portable():  # What a processor without our kernels runs.
        ours = lowerings.fastest(geometry, x, kernel, "cpu")
    assert ours is getattr(lowerings, lowering)

    def reference(x, kernel):
        return jax.lax.conv_general_dilated(
            *(x, kernel, (stride, stride), [(dilation * (taps - 1) // 2,) * 2 for taps in size]),
            rhs_dilation=(dilation, dilation),
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            feature_group_count=groups,
        )

    assert_same_function(lambda x, kernel: ours(geometry, x, kernel), reference, x, kernel)


@pytest.mark.parametrize("shape", [(2, 8, 7, 16), (2, 5, 12, 3)])
@pytest.mark.parametrize(
    "before",
    [lambda x: jnp.round(x), lambda x: (x - x.mean((0, 1, 2))) * x.std((0, 1, 2)) + 0.1],
    ids=["ties", "arithmetic that XLA fuses"],
)
def test_max_pool_equals_flaxs(shape, before):
    def reference(x):
        return nnx.max_pool(x, (3, 3), (2, 2), [(1, 1), (1, 1)])

    x = normal(*shape)
    assert_same_function(max_pool, reference, before(x))
    assert_same_function(lambda x: max_pool(before(x)), lambda x: reference(before(x)), x)


def test_box_blur_equals_flaxs_average_pool():
    assert_same_function(
        box_blur, lambda x: nnx.avg_pool(x, (3, 3), padding="SAME"), normal(2, 4, 5, 3)
    )


@pytest.mark.parametrize(
    ("ours", "flaxs"), [(BatchNorm, nnx.BatchNorm), (LayerNorm, nnx.LayerNorm)]
)
def test_normalisation_equals_flaxs(ours, flaxs):
    def through(make):
        def apply(x, scale, bias):
            layer = make()
            layer.scale[...], layer.bias[...] = scale, bias
            return layer(x)

        return apply

    reference = through(lambda: flaxs(6, epsilon=1e-5, rngs=nnx.Rngs(0)))
    inputs = 2 * normal(4, 3, 5, 6) + 1, normal(6, seed=1), normal(6, seed=2)
    assert_same_function(through(lambda: ours(6)), reference, *inputs)


def test_batch_norm_evaluates_with_the_mean_of_ten_batches_then_a_moving_one():
    layer, batches = BatchNorm(3), 3 * normal(11, 8, 3) + 2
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
    geometry = lowerings.Geometry((1, 1), stride=2)
    x = np.zeros((1, 1, 8, 8), np.float16)
    assert lowerings.fastest(geometry, x, x, "gpu") is lowerings.native
