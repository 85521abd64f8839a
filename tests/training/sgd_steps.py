"""Run by test_parallel.py with different numbers of devices: saves the outcome of a few steps.

SGD, because Lion and Adam would hide a gradient of the wrong scale.
"""

import itertools
import sys
import types

import jax.numpy as jnp
import numpy as np
from flax import nnx

from tests.training.stepping import Stepping, batch_of
from uatr_jax import UatrError, frontends, losses, models
from uatr_jax.config import AugmentSettings
from uatr_jax.data.features import Features, layout_of
from uatr_jax.data.transforms import Pipeline
from uatr_jax.inference.scoring import Scoring
from uatr_jax.models.classifier import Classifier
from uatr_jax.objectives import Objective, Stateless, supervised
from uatr_jax.ops import platform
from uatr_jax.runs.checkpoints import by_name
from uatr_jax.training import parallel
from uatr_jax.training.evaluating import Evaluator


def gathered():
    """Features from each kind of table, exact and packed."""
    frontend = frontends.build("fbank", n_bins=4, n_fft=256)
    waves = np.random.default_rng(0).standard_normal((130, 2000), np.float32)
    rows = np.random.default_rng(1).permutation(130)[:128].reshape(2, 64)
    expected = np.asarray(frontend(waves))[rows]
    for place, kind in itertools.product(("device", "file"), ("float32", "float16")):
        layout = layout_of(frontend, (2000,), kind, parallel.by_example())
        [found] = Features(waves.__getitem__, 130, frontend, layout, place).batches([rows])
        assert found.sharding.is_equivalent_to(parallel.by_example(), found.ndim)
        np.testing.assert_allclose(found, expected, atol=1e-3)


class Centred(Objective):
    """Has a parameter, and a state that each device updates from its own share."""

    def __init__(self):
        self.weight, self.level = nnx.Param(jnp.float32(0.5)), nnx.Variable(jnp.float32(0))

    def __call__(self, model, batch, key, progress):
        self.level[...] = 0.5 * self.level[...] + jnp.abs(batch.inputs).mean()
        outputs = model(batch.inputs)
        centre = model.whole_batch(outputs.embedding).mean(0)
        spread = jnp.square(outputs.embedding - self.weight[...] * centre).mean()
        return model.loss(outputs, batch.labels).mean() + spread, {"spread": spread}


def outcome(name, shape, objective, transform=None):
    rng = np.random.default_rng(0)
    # The shares differ in scale, so statistics that are not synchronised differ too.
    x = np.stack([scale * rng.standard_normal(shape) for scale in range(1, 9)])
    batches = batch_of(x[None], rng.integers(0, 3, (1, 8)))
    model = Classifier(models.build(name, shape, 3), np.float32(0), np.float32(1), "float32")
    loss = losses.build("cross_entropy", (1, 1, 1))
    stepping = Stepping(model, loss, objective=objective, transform=transform)
    state = stepping.first_state()
    for _ in range(3):
        state, sums = stepping.run(state, batches)
    features = types.SimpleNamespace(batches=lambda _: [batches.inputs])
    evaluate = Evaluator(Scoring(model, loss, AugmentSettings()), loss)
    sizes = {"class_counts": stepping.constants.class_counts, "batch_size": 8}
    found = evaluate(state.weights.of_model, features, np.arange(8), batches.labels[0], **sizes)
    return state.weights, sums, found


if __name__ == "__main__":
    gathered()
    # One has BatchNorm, and the other dropout.
    turned = Pipeline(AugmentSettings(rotation=30), frontends.build("image"), (16, 16, 3))
    outcomes = [
        outcome("small_cnn", (16, 16, 3), Stateless(supervised, mixup=1), turned),
        outcome("cnn_lstm", (40,), Centred()),
    ]
    np.savez(sys.argv[1], **by_name(outcomes))
    with platform.tracing_for("gpu"):
        assert not parallel.advice_on_devices(32, (480, 640, 3))
        print(parallel.advice_on_devices(16, (128, 216, 3)) or "", end="")
    try:
        parallel.check_batch_size(6)
    except UatrError as refusal:
        print(refusal)
