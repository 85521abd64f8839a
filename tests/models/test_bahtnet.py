import jax
import numpy as np
import pytest
from flax import nnx
from scipy.special import expit, softmax

from tests.models.checks import count_parameters, outputs_for
from uatr_jax import UatrError, models
from uatr_jax.models import bahtnet
from uatr_jax.runs.checkpoints import by_name

SHAPE = (128, 216, 3)


def shapes(network):
    return {name: leaf.shape for name, leaf in by_name(nnx.state(network)).items()}


def test_the_trunk_has_table_1s_sizes():
    trunk = models.build("bahtnet", SHAPE, 5, cbm=False, cpca=False).cbcarm
    assert count_parameters(trunk) == pytest.approx(2.10e6, rel=0.01)
    assert outputs_for(trunk, SHAPE).shape == (2, 4, 7, 1024)


@pytest.mark.parametrize(
    ("flags", "gone", "embedding"),
    [
        pytest.param({"cbcarm": False}, "cbcarm.", 256, id="S1"),
        pytest.param({"xcat": False}, "xcat.", 1024, id="S2"),
        pytest.param({"parallel": True}, None, 1024 + 256, id="S3"),
        pytest.param({"head": "mlp"}, ".spline", 256, id="S4"),
        pytest.param({"cbm": False}, ".cbm.", 256, id="C1"),
        pytest.param({"cpca": False}, ".cpca.", 256, id="C2"),
        pytest.param({"xca": False}, ".xca.", 256, id="X1"),
        pytest.param({"lpi": False}, ".lpi.", 256, id="X2"),
    ],
)
def test_each_ablation_drops_its_module_and_no_other(flags, gone, embedding):
    network = models.build("bahtnet", SHAPE, 5, **flags)
    full, names = set(shapes(models.build("bahtnet", SHAPE, 5))), set(shapes(network))
    assert {name for name in full - names if not name.startswith("head.")} == {
        name for name in full if gone and gone in name and not name.startswith("head.")
    }
    assert not any(gone in name for name in names if gone)
    outputs = outputs_for(network, SHAPE)
    assert (outputs.logits.shape, outputs.embedding.shape) == ((2, 5), (2, embedding))


@pytest.mark.parametrize(
    "flags", [{"cbcarm": False, "xcat": False}, {"parallel": True, "xcat": False}, {"width": 48}]
)
def test_contradictory_flags_are_refused(flags):
    with pytest.raises(UatrError, match=f"model.{next(iter(flags))}"):
        models.build("bahtnet", SHAPE, 4, **flags)


def test_simam_follows_its_equation():
    x = np.array([1.0, 2.0, 3.0, 6.0], np.float32)
    deviation = np.array([4.0, 1.0, 0.0, 9.0])
    expected = x * expit(deviation / (4 * (14 / 3 + 1e-4)) + 0.5)
    np.testing.assert_allclose(bahtnet.simam(x.reshape(1, 2, 2, 1)).ravel(), expected, rtol=1e-5)


def test_cross_covariance_attention_follows_equations_13_and_14():
    layer = bahtnet.CrossCovarianceAttention(4, heads=2, rngs=nnx.Rngs(0))
    layer.log_temperature[...] = jax.numpy.log(np.array([0.5, 2.0])).reshape(2, 1, 1)
    x = np.random.default_rng(0).standard_normal((1, 2, 3, 4), np.float32)
    queries, keys, values = np.split(np.reshape(layer.qkv(layer.norm(x)), (6, 12)), 3, axis=1)
    queries, keys = (z / np.linalg.norm(z, axis=0) for z in (queries, keys))
    heads = [
        values[:, own] @ softmax(keys[:, own].T @ queries[:, own] / temperature, axis=0)
        for own, temperature in ((slice(0, 2), 0.5), (slice(2, 4), 2.0))
    ]
    np.testing.assert_allclose(layer(x).reshape(6, 4), layer.project(np.hstack(heads)), atol=1e-5)
