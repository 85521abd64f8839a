import os
import subprocess
import sys

import numpy as np

from uatr_jax.training import parallel, steps
from uatr_jax.types import Batch


def test_four_devices_train_and_evaluate_as_one_does(tmp_path):
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.training.sgd_steps", tmp_path / f"{devices}.npz"],
            env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for devices in (1, 4)
    ]
    said_by_one, said_by_four = (process.communicate()[0] for process in processes)
    assert not said_by_one
    assert "6, which 4 devices cannot share" in said_by_four
    assert "batch_size=4 or 8" in said_by_four
    one, four = np.load(tmp_path / "1.npz"), np.load(tmp_path / "4.npz")
    assert len(one) == len(four) > 20
    for name in one:
        np.testing.assert_allclose(four[name], one[name], atol=2e-5, err_msg=name)


def test_mixup_pairs_each_example_with_the_one_before():
    batch = Batch(np.arange(24, dtype=np.float32).reshape(1, 4, 2, 3), np.int32([[3, 0, 700, 1]]))
    paired = parallel.over_devices(
        lambda _, batches: steps._examples_before(Batch(*(part[0] for part in batches))),
        agree=False,
    )(None, batch)
    for actual, [given] in zip(paired, batch, strict=True):
        np.testing.assert_array_equal(actual, np.roll(given, 1, axis=0))
