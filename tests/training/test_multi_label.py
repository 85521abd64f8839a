"""Examples with several labels: from arrays to scores, windows and events."""

import dataclasses

import numpy as np
import optax
import pandas as pd
import pytest
import soundfile
from scipy import special
from sklearn import metrics

import uatr_jax
from tests.support import RATE, small_config
from uatr_jax import Dataset, UatrError, losses
from uatr_jax.confidence import calibration
from uatr_jax.inference.extras import Extras
from uatr_jax.inference.scan import scan
from uatr_jax.types import Outputs

TONES_HZ = {"ferry": 500, "tug": 2500}
CELLS = ["sea", "ferry", "tug", "ferry;tug"]
CLIP = RATE // 2


def sound_of(cells, seed):
    time = np.arange(CLIP) / RATE
    clips = 0.05 * np.random.default_rng(seed).standard_normal((len(cells), CLIP))
    for clip, cell in zip(clips, cells, strict=True):
        for name in TONES_HZ.keys() & cell.split(";"):
            clip += 0.05 * np.sin(2 * np.pi * TONES_HZ[name] * time)
    return clips


@pytest.fixture(scope="module")
def data():
    cells = CELLS * 30
    return Dataset.from_arrays(sound_of(cells, 0), cells, np.arange(120) // 4, sample_rate=RATE)


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("several")
    config = small_config("", train__epochs=12, augment__mixup=0.2, test__snr_db=30)
    uatr_jax.train_and_evaluate(config, folder, data=data)
    return folder


def test_the_scores_are_those_of_scikit_learn_on_the_stored_predictions(run, data):
    model = uatr_jax.load(run)
    result, table = model.run.result(), pd.read_csv(run / "predictions.csv")
    assert (result["multi_label"], result["classes"]) == (True, ["ferry", "sea", "tug"])
    true, named = (table[column].str.get_dummies(";") for column in ("label", "predicted"))
    scores, test = table.filter(regex="^p_"), result["test"]
    by_class = metrics.average_precision_score(true, scores, average=None)
    assert [own["ap"] for own in test["per_class"].values()] == pytest.approx(by_class)
    assert test["mean_ap"] == pytest.approx(by_class.mean())
    assert test["accuracy"] == metrics.accuracy_score(true, named) > 0.9
    assert test["macro_f1"] == pytest.approx(metrics.f1_score(true, named, average="macro"))
    assert result["noise"][0]["test"]["accuracy"] > 0.9
    assert model.evaluate(data=data)["test"] == test


def test_each_class_has_events_of_its_own(run, tmp_path):
    cells = ["sea", "ferry", "ferry;tug", "ferry;tug", "tug", "sea"]
    soundfile.write(passing := tmp_path / "passing.wav", sound_of(cells, 1).ravel(), RATE)
    model = uatr_jax.load(run)
    scan(model, [passing], tmp_path / "scan.csv", model.options(), Extras(tmp_path), False)
    assert list(pd.read_csv(tmp_path / "scan.csv")["label"]) == cells
    assert list(pd.read_csv(tmp_path / "scan.files.csv")["label"]) == ["ferry;sea;tug"]
    events = pd.read_table(tmp_path / "passing.wav.labels.txt", header=None)
    assert events.to_numpy().tolist() == [
        [0, 0.5, "sea"],
        [0.5, 2, "ferry"],
        [1, 2.5, "tug"],
        [2.5, 3, "sea"],
    ]


def test_a_run_of_single_labels_refuses_to_be_scored_on_several(audio_run):
    cells = ["high", "low", "high;low"]
    data = Dataset.from_arrays(sound_of(cells, 2), cells, sample_rate=RATE)
    with pytest.raises(UatrError, match=r"one class at a time.*multi_label=False"):
        uatr_jax.load(audio_run).evaluate(data=data)
    assert uatr_jax.load(audio_run).evaluate(data=data, multi_label=False)["test"]["examples"] == 2


@pytest.mark.parametrize(
    "labels",
    [
        ["tug ; ferry", "tug", "ferry;"],
        [["tug", "ferry"], "tug", ("ferry",)],
        pd.Series([{"tug", "ferry"}, {"tug"}, {"ferry"}]),
        pd.DataFrame({"tug": [True, True, False], "ferry": [True, False, True]}),
    ],
    ids=["cells", "lists", "sets", "table"],
)
def test_several_labels_may_be_given_in_any_usual_form(labels):
    data = Dataset.from_arrays(np.eye(3), labels)
    assert (data.classes, data.labels.tolist()) == (["ferry", "tug"], [[1, 1], [0, 1], [1, 0]])


LOGITS = np.random.default_rng(0).normal(0, 3, (8, 3)).astype(np.float32)
PRESENT = np.random.default_rng(1).integers(0, 2, (8, 3))
COUNTS = np.array([[90, 10], [50, 50], [20, 80]])


@pytest.mark.parametrize(
    ("name", "reference"),
    [("cross_entropy", optax.sigmoid_binary_cross_entropy), ("focal", optax.sigmoid_focal_loss)],
)
def test_a_loss_becomes_its_usual_sigmoid_form(name, reference):
    actual = losses.build(name, COUNTS, multi_label=True)(LOGITS, PRESENT)
    np.testing.assert_allclose(actual, reference(LOGITS, PRESENT).mean(1), rtol=1e-4)


@pytest.mark.parametrize("name", sorted(losses.LOSSES.shipped))
def test_every_loss_prefers_the_right_labels(name):
    loss = dataclasses.replace(losses.build(name, (), multi_label=True), class_counts=COUNTS)
    right, wrong = (
        loss.in_training(Outputs(sign * (2.0 * PRESENT - 1), LOGITS), PRESENT, 0.9)
        for sign in (1, -1)
    )
    assert (right < wrong).all()


def test_calibrated_scores_are_each_classs_chance_of_being_present():
    rng = np.random.default_rng(0)
    true_logits = rng.normal([-3, 0, 1], 2, (4000, 3))
    present = rng.random(true_logits.shape) < special.expit(true_logits)
    logits = 20 * (true_logits + np.array([3, 0, -1]))
    fitted = calibration.fit_each_class(logits, present)
    np.testing.assert_allclose(special.expit(fitted(logits)), special.expit(true_logits), atol=0.05)
