"""A run that was trained on arrays does all that a run on files does."""

import contextlib
import importlib.util
import json

import numpy as np
import pandas as pd
import pytest
from flax import nnx

import uatr_jax
from tests.support import RATE, small_config, snapshot, write_noise
from uatr_jax import UatrError, models
from uatr_jax.data.dataset import Dataset

LABELS = np.repeat(["tug", "ferry"], 40)
GROUPS = np.arange(80) // 4


class Perceptron(models.Network):
    input_rank = 1

    def __init__(self, input_shape, num_classes, *, rngs):
        self.hidden = nnx.Linear(input_shape[0], 8, rngs=rngs)
        self.head = nnx.Linear(8, num_classes, rngs=rngs)

    def __call__(self, x, keys=None):
        embedding = nnx.relu(self.hidden(x))
        return models.Outputs(self.head(embedding), embedding)


@pytest.fixture(autouse=True)
def registered():
    uatr_jax.register("perceptron", Perceptron)


def config():
    values = small_config("", optimizer__learning_rate=0.02).to_dict()
    return values | {"frontend": {"name": "identity"}, "model": {"name": "perceptron"}}


def spectra(seed=0):
    values = np.random.default_rng(seed).normal(size=(80, 12))
    values[LABELS == "tug", :4] += 5
    return values


def dataset(values, **options):
    return Dataset.from_arrays(values, LABELS, groups=GROUPS, **options)


def interrupt(row):
    if row["epoch"] == 2:
        raise RuntimeError("a callback's own fault")


def assert_predicts_as_tested(model, inputs, **options):
    tested = pd.read_csv(model.run.path / "predictions.csv")
    table = model.predict(inputs[tested["source"]], **options)
    np.testing.assert_allclose(table.filter(like="p_"), tested.filter(like="p_"), atol=1e-5)


def test_a_run_on_features_resumes_reports_predicts_evaluates_and_exports(tmp_path):
    settings, data, rows = config(), dataset(spectra()), []
    settings["data"]["title"] = "Harbour spectra"
    with contextlib.chdir(tmp_path):
        with pytest.raises(RuntimeError, match="own fault"):
            uatr_jax.train_and_evaluate(settings, data=data, callbacks=[interrupt])
        result = uatr_jax.train_and_evaluate(settings, data=data, callbacks=[rows.append])
    [run] = (tmp_path / "runs").iterdir()
    assert [row["epoch"] for row in rows] == [3, 4]
    assert result["test"]["accuracy"] > 0.9
    assert "perceptron on Harbour spectra" in (run / "report.html").read_text()
    [summary] = uatr_jax.summarise(run, tmp_path / "report", latency=False).rows
    assert (summary["dataset"], summary["multiply_adds"]) == ("Harbour spectra", 12 * 8 + 8 * 2)

    before = snapshot(run)
    with pytest.raises(UatrError, match="data differed"):
        uatr_jax.train_and_evaluate(settings, run, data=dataset(spectra(1)))
    assert snapshot(run) == before
    with contextlib.chdir(tmp_path), pytest.raises(RuntimeError, match="own fault"):
        uatr_jax.train_and_evaluate(settings, data=dataset(spectra(1)), callbacks=[interrupt])
    assert len(list((tmp_path / "runs").iterdir())) == 2

    model = uatr_jax.load(run)
    assert_predicts_as_tested(model, spectra())
    assert list(model.predict([spectra()[0], 50 * spectra()[0]])["label"]) == ["tug", "unknown"]
    table, vectors = model.embed(spectra()[0])
    assert (list(table), vectors.shape) == (["file"], (1, 8))

    own, other = (model.evaluate(data=dataset(spectra(seed))) for seed in (0, 1))
    assert own["test"]["confusion"] == result["test"]["confusion"]
    assert (other["test"]["examples"], other["dataset"]) == (80, "arrays")
    for call, message in [
        (model.evaluate, "keeps no copy"),
        (lambda: model.evaluate(data=dataset(spectra()[:, :5])), r"shape \(12,\), not \(5,\)"),
        (lambda: model.predict(spectra()[:, :5]), r"shape \[12\]"),
        (lambda: model.predict(np.full(12, np.nan)), "NaN"),
        (lambda: model.predict(tmp_path), "cannot read files"),
    ]:
        with pytest.raises(UatrError, match=message):
            call()
    if importlib.util.find_spec("jax2onnx"):
        assert model.export(tmp_path / "a.onnx") < 1e-3


def test_a_run_on_waveforms_takes_its_window_from_them_and_reads_files(tmp_path):
    waves = np.random.default_rng(0).normal(0.3, 0.1, (80, 1600))
    waves[LABELS == "tug"] += np.roll(waves, 1, 1)[LABELS == "tug"]
    data = dataset(waves, sample_rate=RATE)
    result = uatr_jax.train_and_evaluate(config(), tmp_path / "run", data=data)
    assert json.loads((tmp_path / "run/manifest.json").read_text())["input_shape"] == [1600]

    model = uatr_jax.load(tmp_path / "run")
    assert_predicts_as_tested(model, waves, sample_rate=RATE)
    table = model.predict(write_noise(tmp_path / "files/tug/a.wav", 0.4))
    assert list(table["end_s"]) == [0.2, 0.4]
    assert model.evaluate(data=data)["test"]["confusion"] == result["test"]["confusion"]
    assert model.evaluate(name="folder", path=tmp_path / "files")["test"]["examples"] == 2
    with pytest.raises(UatrError, match=r"clips of 0\.2 s, and these are of 0\.1 s"):
        model.evaluate(data=dataset(waves, sample_rate=2 * RATE))
    if importlib.util.find_spec("jax2onnx"):
        assert model.export(tmp_path / "a.onnx") < 1e-3


@pytest.mark.parametrize("callbacks", [print, [None], "print"])
def test_callbacks_that_are_not_a_list_of_functions_are_refused(tmp_path, callbacks):
    with pytest.raises(UatrError, match="list of functions"):
        uatr_jax.train_and_evaluate(config(), tmp_path / "run", callbacks=callbacks)
