"""The PyTorch twins compute the same functions, or timing them would mean nothing."""

import importlib

import numpy as np
import pytest
from flax import nnx

from uatr_jax import load_config, models
from uatr_jax.config import check
from uatr_jax.detection.learned import network as detector

torch = pytest.importorskip("torch", reason="PyTorch comes with the benchmarks extra")
weights = importlib.import_module("benchmarks.twins.weights")


def twin_of(name):
    return importlib.import_module(f"benchmarks.twins.{name}")


@pytest.mark.parametrize(
    ("name", "twin_name", "sizes"),
    [
        ("bahtnet", "BAHTNet", {"width": 8, "groups": 4, "xcat_width": 16}),
        ("mgfgnet", "MGFGNet", {}),
        ("mobilevit", "MobileViT", {}),
    ],
)
def test_logits_and_gradients_equal_the_twins(name, twin_name, sizes):
    network = models.build(name, (64, 96, 3), 4, **sizes)
    weights.copy_weights(network, twin := getattr(twin_of(name), twin_name)(4, **sizes))
    x = np.random.default_rng(0).standard_normal((4, 64, 96, 3), np.float32)
    value, gradients = nnx.jit(nnx.value_and_grad(lambda own: (own(x).logits ** 2).sum()))(network)
    expected = (twin.double()(torch.from_numpy(x).double().permute(0, 3, 1, 2)) ** 2).sum()
    expected.backward()
    assert float(value) == pytest.approx(expected.item(), rel=1e-4)
    gradients = weights.as_torch(gradients)
    for key, parameter in twin.named_parameters():
        assert (gradients[key] - parameter.grad).norm() < 0.01 * parameter.grad.norm() + 1e-5, key


@pytest.mark.parametrize("activation", ["sigmoid", "tanh"])
def test_the_cnn_lstms_logits_equal_its_twins(activation):
    network = models.build("cnn_lstm", (192,), 5, activation=activation)
    twin = twin_of("cnn_lstm").CNNLSTM(5, activation).eval()
    weights.copy_weights(network, twin)
    x = np.random.default_rng(0).standard_normal((4, 192), np.float32)
    np.testing.assert_allclose(network(x).logits, twin(torch.from_numpy(x)).detach(), atol=1e-5)


def test_the_detectors_scores_and_classes_equal_its_twins():
    config = load_config("configs/robust_detector.py", {"frontend.image_size": 70})
    model = detector.build(check(config), 3, "float32")
    model.eval()
    twin = twin_of("detector").Detector(70, 3, 64, 3).eval()
    weights.copy_weights(model.network, twin)
    x = np.random.default_rng(0).standard_normal((2, 70, 70), np.float32)
    ours = nnx.jit(lambda own: own(x[..., None]).logits)(model)
    expected = twin(torch.from_numpy(x)).detach()[..., 5:]
    np.testing.assert_allclose(ours, expected, atol=1e-3 * float(expected.std()))
