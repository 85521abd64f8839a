"""The examples of docs/datasets.md."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import uatr_jax
from tests.support import RATE, write_noise
from uatr_jax.config import DataSettings
from uatr_jax.data import loading

PAGE = Path(__file__).parents[2] / "docs/datasets.md"


def run_example(mark):
    blocks = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    [code] = (block for block in blocks if mark in block)
    exec(code, names := {"__name__": "manual"})
    return names


def test_a_run_on_arrays_learns_keeps_vessels_apart_and_needs_them_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_example("from_arrays")
    assert names["result"]["leaks"] is False
    assert names["result"]["test"]["accuracy"] == 1
    split = pd.read_csv("runs/spectra/split.csv")
    assert (split["part"].groupby(names["vessels"][split["source"]]).nunique() == 1).all()
    assert np.mean(names["predictions"]["label"] == names["labels"]) > 0.9

    model = uatr_jax.load("runs/spectra")
    assert model.evaluate(data=names["data"])["test"]["accuracy"] == 1
    with pytest.raises(uatr_jax.UatrError, match="from_arrays"):
        model.evaluate()
    other = uatr_jax.Dataset.from_arrays(-names["spectra"], names["labels"], names["vessels"])
    with pytest.raises(uatr_jax.UatrError, match="runs/spectra"):
        uatr_jax.train_and_evaluate(names["config"], "runs/spectra", data=other)


def test_the_builders_give_their_vessels(tmp_path):
    config = run_example("class Harbour")["config"]
    harbour = loading.load(DataSettings(**config.data.to_dict()), "audio", sample_rate=RATE)
    assert harbour.examples.groupby("label")["group"].nunique().to_dict() == {"ferry": 3, "tug": 3}

    run_example("class ByName")
    write_noise(tmp_path / "tug_raven_0301.wav")
    data = DataSettings(name="by_name", path=tmp_path, clip_s=1)
    assert loading.load(data, "audio", sample_rate=RATE).files["group"].tolist() == ["raven"]
