import jax
import numpy as np
import pytest
from flax import nnx
from scipy.special import expit

from tests.models.checks import count_parameters, outputs_for
from uatr_jax import models
from uatr_jax.models.layers import dropout
from uatr_jax.ops import cpu


@pytest.mark.parametrize(
    ("flags", "parameters"),
    [
        ({}, 45_733),
        ({"lstm": False}, 256 + 24_704 + (20 * 128 + 1) * 5),
        ({"cnn": False}, 4 * 32 * (1 + 32 + 1) + 165),
    ],
)
def test_the_joint_network_and_its_baselines_have_table_3s_sizes(flags, parameters):
    assert count_parameters(models.build("cnn_lstm", (192,), 5, **flags)) == parameters
    for length in (192, 128, 40):
        network = models.build("cnn_lstm", (length,), 5, **flags)
        assert outputs_for(network, (length,)).logits.shape == (2, 5)


@pytest.mark.parametrize(("activation", "squash"), [("sigmoid", expit), ("tanh", np.tanh)])
def test_it_equals_its_equations_worked_in_numpy(activation, squash):
    network = models.build("cnn_lstm", (40,), 5, activation=activation)
    vector = 5 * np.random.default_rng(0).standard_normal(40, np.float32)
    x = vector[:, None]
    for conv in network.convs:
        y = np.maximum(
            [np.ravel(x[i : i + 3]) @ np.vstack(conv.kernel[...]) for i in range(len(x) - 2)], 0
        )
        x = np.array([y[i : i + 3].max(0) for i in range(0, len(y) - 2, 3)])
    hidden = cell = np.zeros(32)
    for step in x:
        i, f, g, o = np.split(
            step @ network.lstm.input.kernel[...] + hidden @ network.lstm.recurrent[...], 4
        )
        cell = expit(f + 1) * cell + expit(i) * squash(g)
        hidden = expit(o) * squash(cell)
    np.testing.assert_allclose(
        network(vector[None]).logits[0], hidden @ network.head.kernel[...], atol=1e-5
    )


def test_dropout_keeps_the_mean_and_depends_only_on_an_examples_own_key():
    x, keys = np.ones((3, 101, 99), np.float32), jax.random.split(jax.random.key(0), 3)
    dropped = dropout(x, 0.25, keys, salt=0)
    assert np.mean(dropped == 0) == pytest.approx(0.25, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.015)
    np.testing.assert_array_equal(dropout(x[2:], 0.25, keys[2:], salt=0), dropped[2:])
    assert np.mean(dropped[0] != dropped[1]) > 0.3
    assert np.mean(dropout(x, 0.25, keys, salt=1) != dropped) > 0.3
    assert dropout(x, 0.25, None, salt=0) is x


def test_its_gradients_are_the_same_on_a_cpu_that_the_kernels_cannot_use(monkeypatch):
    network = models.build("cnn_lstm", (50,), 3)
    x = np.random.default_rng(0).standard_normal((4, 50), np.float32)

    def gradients():
        return nnx.jit(nnx.grad(lambda own: own(x).logits.sum()))(network)

    expected = gradients()
    monkeypatch.setattr(cpu, "signature", lambda: "")
    for ours, theirs in zip(*map(jax.tree.leaves, (gradients(), expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
