"""Two real processes on loopback against one."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest

from tests.support import small_config, small_overrides, stored_arrays
from uatr_jax import train_and_evaluate

# SGD does not hide a gradient of the wrong scale, as Adam and Lion would.
RECIPE = dict(optimizer__name="sgd", optimizer__learning_rate=0.01, augment__mixup=0.4)


def start_two(data, workdirs, second=(), **changes):
    """`second` holds flags for process 1 alone."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    flags = [f"--config.{key}={text}" for key, text in small_overrides(data, **changes).items()]
    command = [sys.executable, "-m", "uatr_jax.train", "--config=configs/bahtnet.py", *flags]
    return [
        subprocess.Popen(
            [
                *command,
                f"--workdir={workdir}",
                f"--coordinator={address}",
                "--processes=2",
                f"--process={n}",
                *(second if n else ()),
            ],
            env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"},
            stderr=subprocess.PIPE,
            text=True,
        )
        for n, workdir in enumerate(workdirs)
    ]


def assert_alike(first, second):
    ours, theirs = stored_arrays(first), stored_arrays(second)
    for name in (name for name in theirs if name.startswith("state/")):
        np.testing.assert_allclose(ours[name], theirs[name], atol=2e-4, rtol=1e-4, err_msg=name)
    results = [json.loads((run / "result.json").read_text()) for run in (first, second)]
    assert results[0]["test"]["confusion"] == results[1]["test"]["confusion"]


def test_a_run_moves_to_two_processes_and_back_and_only_the_first_writes(
    audio_run, tmp_path, monkeypatch, capsys
):
    data, changes = audio_run.parent / "data", RECIPE | {"train__feature_memory_gb": 0}
    config, run = small_config(data, **changes), tmp_path / "run"
    with pytest.raises(ZeroDivisionError):
        train_and_evaluate(config, run, callbacks=[lambda _: 1 / 0])
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "compiled"))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    for process in start_two(data, [run, tmp_path / "second"], **changes):
        said = process.communicate(timeout=200)[1]
        assert process.returncode == 0, said
        assert "on 4 CPUs" in said
        assert "Resuming after 1 epoch" in said
    assert not (tmp_path / "second").exists()
    # A program that only one of them could load would hang their next run.
    assert not list(tmp_path.glob("compiled/*"))
    train_and_evaluate(config, tmp_path / "alone")
    assert_alike(run, tmp_path / "alone")

    (run / "result.json").unlink()
    train_and_evaluate(config, run)
    assert "Resuming after 4 epochs" in capsys.readouterr().err
    assert_alike(run, tmp_path / "alone")


def test_the_first_processs_refusal_reaches_the_other(audio_run):
    for process in start_two(audio_run.parent / "data", [audio_run, audio_run], seed=9):
        said = process.communicate(timeout=200)[1]
        assert "holds the run of another config" in said
        assert "Traceback" not in said


def test_data_that_the_second_process_lacks_stops_both_with_the_cause(audio_run, tmp_path):
    lacking = [f"--config.data.path={tmp_path / 'absent'}"]
    for process in start_two(audio_run.parent / "data", [tmp_path / "run"] * 2, lacking):
        said = process.communicate(timeout=200)[1]
        assert process.returncode == 1, said
        assert "Error: Process 1: data.path does not exist" in said
