"""What the loop may rely on, for every registered network at its full width."""

import jax
import numpy as np
import optax
import pytest
from flax import nnx

from uatr_jax import files, losses, models
from uatr_jax.models.classifier import Classifier
from uatr_jax.runs.checkpoints import by_name
from uatr_jax.training import parallel
from uatr_jax.training.steps import Steps
from uatr_jax.types import Batch

# Odd sizes, and large enough that every attention layer has several keys.
SHAPES = {3: (45, 70, 3), 1: (192,)}
PAPER_LOSSES = {"bahtnet": "lmf", "mgfgnet": "taylor_mce"}
LABELS = np.array([[0, 1, 2, 0, 1, 2]])


@pytest.mark.parametrize("name", models.NETWORKS.choices)
def test_a_network_trains_every_parameter_fits_a_batch_and_evaluates_each_example_alone(name):
    shape = SHAPES[models.NETWORKS.choices[name].input_rank]
    x = np.random.default_rng(0).standard_normal((1, 6, *shape), np.float32)
    model = Classifier(models.build(name, shape, 3), np.float32(0), np.float32(1), "float32")
    loss = losses.build(PAPER_LOSSES.get(name, "cross_entropy"), (2, 2, 2))
    steps = Steps(model, loss, lambda _: optax.adam(3e-3 if len(shape) == 1 else 5e-4), 200)

    def batch(x):
        return jax.device_put(Batch(x, LABELS), parallel.by_example())

    state, _ = steps.train(steps.initial_state(), batch(x), 1)
    for parameter, gradient in by_name(state.optimizer[0].mu).items():  # A tenth of the first one.
        assert np.isfinite(gradient).all(), parameter
        assert np.abs(gradient).max() > 0, parameter

    for _ in range(200 if len(shape) == 1 else 50):
        state, _ = steps.train(state, batch(x), 1)
    evaluation = steps.evaluate(state.weights, batch(x))
    assert (evaluation.logits.shape, evaluation.embedding.ndim) == ((6, 3), 2)
    np.testing.assert_array_equal(evaluation.predicted, LABELS[0])

    x = np.concatenate([x[:, :1], 50 * x[:, :0:-1]], axis=1)
    beside_others = steps.evaluate(state.weights, batch(x))
    np.testing.assert_allclose(beside_others.embedding[0], evaluation.embedding[0], atol=1e-5)
    np.testing.assert_allclose(beside_others.logits[0], evaluation.logits[0], atol=1e-5)


@pytest.mark.parametrize("name", models.NETWORKS.choices)
def test_a_network_takes_bfloat16_and_gives_float32(name):
    shape = SHAPES[models.NETWORKS.choices[name].input_rank]
    x = jax.ShapeDtypeStruct((2, *shape), jax.numpy.bfloat16)
    outputs = nnx.eval_shape(lambda network, x: network(x), models.build(name, shape, 3), x)
    assert outputs.logits.dtype == outputs.embedding.dtype == np.float32


def stored_names(name):
    network = models.build(name, SHAPES[models.NETWORKS.choices[name].input_rank], 3)
    return files.fingerprint({key: leaf.shape for key, leaf in by_name(nnx.state(network)).items()})


def test_the_names_and_shapes_in_stored_checkpoints_have_not_changed():
    """If one changes, runs of format version 1 need a migration."""
    assert {name: stored_names(name) for name in models.NETWORKS.choices} == {
        "bahtnet": "098239d150752662",
        "cnn_lstm": "b95cc54ad6abba8b",
        "mgfgnet": "976360c9d45559d3",
        "mobilevit": "965b02c807ce4af9",
        "resnet18": "45c6f548a6568e52",
        "small_cnn": "488f8c936ba72f23",
    }
