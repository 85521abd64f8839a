import json
import signal
import subprocess
import sys

import jax
import pytest

from tests.support import assert_same_run, small_overrides
from uatr_jax import cli, runtime, train


def test_after_kills_and_ctrl_c_the_same_command_ends_as_an_unbroken_run_does(audio_run, tmp_path):
    overrides = small_overrides(audio_run.parent / "data", train__epochs=12)
    flags = [f"--config.{key}={value}" for key, value in overrides.items()]
    command = [sys.executable, "-m", "tests.interrupting", tmp_path, "--config=configs/bahtnet.py"]
    printed = subprocess.check_output([*command, *flags], timeout=300)
    codes, logs = zip(*json.loads(printed), strict=True)
    assert codes == (-signal.SIGKILL, -signal.SIGKILL, 130, -signal.SIGKILL, 0), logs
    assert "Traceback" not in "".join(logs)
    assert "The same command resumes this run." in logs[2]
    assert "Resuming after 4 epochs" in logs[3]
    assert "Epoch 4/" not in logs[4]
    assert_same_run(tmp_path, audio_run)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--config.data.name=deepship"], "needs --config.data.path"),
        (["--config.data.name=deepship", "--config.data.path", "nowhere"], "does not exist"),
        (["--config.data.name=deepsheep"], "Did you mean 'deepship'? Choices: deepship, folder"),
        (["--config.data.path=."], "data.name is 'simulated'"),
        (["--config.data.split=vessel"], "group (by vessel where known), recording, clip"),
        (["--config.frontend.name=mel"], "Choices: "),
        (["--config.augment.transforms=tilt,gain"], "gain would have no effect"),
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
    monkeypatch.setattr(runtime, "tune_process", lambda: None)
    monkeypatch.delattr(jax.stages.Lowered, "compile")  # Nothing may get as far as that.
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
