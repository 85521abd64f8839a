"""A run folder that the first release wrote, from `small_config(write_tones("tones"))`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import uatr_jax
from tests.support import small_config, write_tones

STORED = Path(__file__).with_name("stored") / "small_cnn-folder-3f4e61"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tones(Path("tones"))
    return shutil.copytree(STORED, Path("runs", STORED.name))


def test_its_own_command_finds_it_and_finishes_it_from_its_checkpoint(run, capsys):
    stored = json.loads((run / "result.json").read_text())
    assert uatr_jax.train_and_evaluate(small_config("tones")) == stored
    (run / "result.json").unlink()
    assert (
        uatr_jax.train_and_evaluate(small_config("tones"))["test"]["confusion"]
        == stored["test"]["confusion"]
    )
    assert "Resuming after 4 epochs" in capsys.readouterr().err


def test_it_predicts_the_scores_that_it_stored_and_knows_what_it_trained_on(run, capsys):
    model, tested = uatr_jax.load(run), pd.read_csv(run / "predictions.csv")
    table = model.predict([Path("tones", name) for name in tested["source"].unique()])
    np.testing.assert_allclose(table.filter(like="p_"), tested.filter(like="p_"), atol=1e-4)
    assert "not calibrated" in capsys.readouterr().err
    assert model.evaluate()["test"]["examples"] == 12
    Path("tones/low/ship0/a.wav").unlink()
    assert sum(model.evaluate(path="tones")["overlap"].values()) >= 45
