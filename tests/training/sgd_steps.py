"""Run by test_parallel.py with different numbers of devices: saves the outcome of a few steps.

SGD, because Lion and Adam would hide a gradient of the wrong scale.
"""

import sys

import jax
import numpy as np
import optax

from uatr_jax import UatrError, losses, models
from uatr_jax.models.classifier import Classifier
from uatr_jax.runs.checkpoints import by_name
from uatr_jax.training import parallel
from uatr_jax.training.steps import Steps
from uatr_jax.types import Batch

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    # The shares differ in scale, so statistics that are not synchronised differ too.
    x = rng.standard_normal((1, 8, 16, 16, 3)) * np.arange(1, 9).reshape(8, 1, 1, 1)
    batches = jax.device_put(Batch(x, rng.integers(0, 3, (1, 8))), parallel.by_example())
    model = Classifier(
        models.build("small_cnn", (16, 16, 3), 3), np.float32(0), np.float32(1), "float32"
    )
    steps = Steps(model, losses.build("cross_entropy", (1, 1, 1)), optax.sgd(0.1))
    state = steps.initial_state()
    for _ in range(3):
        state, totals = steps.train(state, batches, 1)
    outcome = {
        "weights": state.weights,
        "totals": totals,
        "test": steps.evaluate(state.weights, batches),
    }
    np.savez(sys.argv[1], **by_name(outcome))
    try:
        parallel.check_batch_size(6)
    except UatrError as refusal:
        print(refusal)
