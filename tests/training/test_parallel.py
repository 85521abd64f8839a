import os
import subprocess
import sys

import numpy as np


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
    assert "Each of the 4 GPUs gets only 4 examples" in said_by_four
    assert "batch_size=4 or 8" in said_by_four
    one, four = np.load(tmp_path / "1.npz"), np.load(tmp_path / "4.npz")
    assert len(one) == len(four) > 20
    for name in one:
        np.testing.assert_allclose(four[name], one[name], atol=2e-5, err_msg=name)
