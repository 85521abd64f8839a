import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import uatr_jax
from tests.support import sonar_config, write_image
from uatr_jax.detection.pso.training import replay
from uatr_jax.runs import RunDir


def result_of(run):
    return json.loads((run / "result.json").read_text())


def test_the_detector_finds_unseen_targets_and_names_them(detector_run):
    result = result_of(detector_run)
    assert result["test"]["f1"] > 0.7
    assert set(result["test"]["per_class"]) == {"aircraft", "mine", "wreck"}
    assert np.mean([own["f1"] for own in result["test"]["per_class"].values()]) > 0.45
    assert len(result["comparison"]) == 2
    assert len(pd.read_json(detector_run / "metrics.jsonl", lines=True)) == 8
    assert (detector_run / "report.html").read_text().count("<img") == 4


def test_a_moved_detector_predicts_the_boxes_that_it_was_scored_on(detector_run, scenes, tmp_path):
    model = uatr_jax.load(shutil.copytree(detector_run, tmp_path / "moved"))
    scored = pd.read_csv(detector_run / "predictions.csv")
    kept = scored[scored["score"] >= model.predictor.least_score]
    table = model.predict([scenes / name for name in scored["source"].unique()])
    assert list(table) == ["file", "xmin", "ymin", "xmax", "ymax", "score", "label"]
    assert list(table["label"]) == list(kept["label"])
    np.testing.assert_allclose(table.iloc[:, 1:6], kept.iloc[:, 1:6], atol=0.11)
    assert model.evaluate()["test"] == result_of(detector_run)["test"]


def test_boxes_are_in_the_pixels_of_any_size_and_a_blank_image_has_none(
    detector_run, scenes, tmp_path
):
    model, scene = uatr_jax.load(detector_run), Image.open(scenes / "00002.png")
    stretched = write_image(tmp_path / "a.png", scene.resize((3 * scene.width, 2 * scene.height)))
    small, large = (
        model.predict(path, tile="whole").iloc[0, 1:5].astype(float)
        for path in (scenes / "00002.png", stretched)
    )
    np.testing.assert_allclose(large / [3, 2, 3, 2], small, atol=3)
    assert model.predict(write_image(tmp_path / "b.png", np.full((50, 50), 90, np.uint8))).empty


def test_a_classifier_that_trained_on_the_test_scenes_is_refused(crop_run, tmp_path):
    config = sonar_config("pso_detector")
    config.model.classifier, config.data.split_seed = str(crop_run), 1
    with pytest.raises(uatr_jax.UatrError, match=r"was trained on .* test set"):
        uatr_jax.train_and_evaluate(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_callbacks_get_the_swarms_rows_and_are_told_that_it_cannot_stop(detector_run, capsys):
    rows = []
    replay(RunDir(detector_run).metrics(), [lambda row: row["epoch"] == 3, rows.append])
    assert [row["epoch"] for row in rows] == [1, 2, 3]
    assert "already finished" in "".join(capsys.readouterr())


def test_a_crop_classifier_chooses_an_epoch_of_the_ib_phase(crop_run):
    result = result_of(crop_run)
    assert result["best_epoch"] > 20
    assert result["test"]["auc"] > 0.8
