"""Run by test_parallel.py with different numbers of devices: saves the outcome of a few steps.

SGD, because Lion and Adam would hide a gradient of the wrong scale.
"""

import itertools
import sys

import jax
import numpy as np
import optax

from uatr_jax import UatrError, frontends, losses, models
from uatr_jax.config import AugmentSettings
from uatr_jax.data.features import Features, layout_of
from uatr_jax.models.classifier import Classifier
from uatr_jax.ops import platform
from uatr_jax.runs.checkpoints import by_name
from uatr_jax.training import parallel
from uatr_jax.training.steps import Programs, Steps
from uatr_jax.types import Batch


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


def outcome(name, shape, changes=None):
    rng = np.random.default_rng(0)
    # The shares differ in scale, so statistics that are not synchronised differ too.
    x = np.stack([scale * rng.standard_normal(shape) for scale in range(1, 9)])
    batches = jax.device_put(Batch(x[None], rng.integers(0, 3, (1, 8))), parallel.by_example())
    model = Classifier(models.build(name, shape, 3), np.float32(0), np.float32(1), "float32")
    loss = losses.build("cross_entropy", (1, 1, 1))
    steps = Steps(Programs(model, loss, lambda _: optax.sgd(0.1), changes), model, (1, 1, 1), 3)
    state = steps.initial_state()
    for _ in range(3):
        state, totals = steps.train(state, batches, 1)
    return state.weights, totals, steps.evaluate(state.weights, batches)


if __name__ == "__main__":
    gathered()
    # One has BatchNorm, and the other dropout.
    np.savez(
        sys.argv[1],
        **by_name(
            [
                outcome("small_cnn", (16, 16, 3), AugmentSettings(rotation=30, mixup=1)),
                outcome("cnn_lstm", (40,)),
            ]
        ),
    )
    with platform.tracing_for("gpu"):
        assert not parallel.advice_on_devices(32, (480, 640, 3))
        print(parallel.advice_on_devices(16, (128, 216, 3)) or "", end="")
    try:
        parallel.check_batch_size(6)
    except UatrError as refusal:
        print(refusal)
