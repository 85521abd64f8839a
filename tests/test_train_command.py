import signal
import subprocess
import sys
import time

import pytest

from tests.support import assert_same_run, small_config, small_overrides, write_tones
from uatr_jax import cli, train, train_and_evaluate
from uatr_jax.training.steps import Steps

EPOCHS = 300


def start(data, workdir):
    flags = [
        f"--config.{key}={value}"
        for key, value in small_overrides(data, train__epochs=EPOCHS).items()
    ]
    command = [sys.executable, "-m", "uatr_jax.train", "--config=configs/bahtnet.py", *flags]
    with (workdir.parent / "log").open("w") as log:
        return subprocess.Popen([*command, f"--workdir={workdir}"], stderr=log)


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None
        time.sleep(0.002)


def test_after_kills_and_ctrl_c_the_same_command_ends_as_an_unbroken_run_does(tmp_path):
    data, run, log = write_tones(tmp_path / "data"), tmp_path / "run", tmp_path / "log"
    moments = [
        (signal.SIGKILL, lambda: (run / "config.json").exists()),
        (signal.SIGKILL, lambda: any(run.glob("checkpoints/*"))),  # While the first is written.
        (signal.SIGINT, lambda: "Epoch 50/" in log.read_text()),
        (signal.SIGKILL, lambda: "Epoch 150/" in log.read_text()),
    ]
    for number, moment in moments:
        wait_until(moment, process := start(data, run))
        process.send_signal(number)
        assert process.wait() == (130 if number == signal.SIGINT else -number)
        assert "Traceback" not in log.read_text()
    assert start(data, run).wait() == 0
    assert "Resuming after" in log.read_text()
    assert "Epoch 49/" not in log.read_text()
    train_and_evaluate(small_config(data, train__epochs=EPOCHS), tmp_path / "unbroken")
    assert_same_run(run, tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--config.data.name=deepship"], "needs --config.data.path"),
        (["--config.data.name=deepship", "--config.data.path", "nowhere"], "does not exist"),
        (["--config.data.name=deepsheep"], "Did you mean 'deepship'? Choices: deepship, folder"),
        (["--config.data.path=."], "data.name is 'simulated'"),
        (["--config.data.split=vessel"], "group (by vessel where known), recording, clip"),
        (["--config.frontend.name=mel"], "Choices: "),
        (["--config.train.epoch=1"], "Did you mean 'epochs'"),
    ],
)
def test_a_mistake_ends_with_a_short_message_and_leaves_nothing(
    tmp_path, monkeypatch, flags, message
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["train", "--config=configs/bahtnet.py", *flags])
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)
    monkeypatch.delattr(Steps, "__init__")  # Nothing may get as far as compiling.
    with pytest.raises(SystemExit) as ending:
        cli.run(train.main)
    assert message in ending.value.code
    assert len(ending.value.code) < 400
    assert not list(tmp_path.iterdir())


def test_help_does_not_import_jax():
    command = [sys.executable, "-X", "importtime", "-m", "uatr_jax.train", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--workdir" in done.stdout
    assert "jaxlib" not in done.stderr
