import json
import shutil
import sys

import pytest
from PIL import Image, ImageOps

import uatr_jax
from tests.support import write_image, write_noise
from uatr_jax import UatrError, evaluate
from uatr_jax.inference.evaluation import describe


def test_a_run_scores_its_own_test_part_as_training_did_wherever_the_data_are(
    model, audio_run, tmp_path
):
    moved = shutil.copytree(audio_run.parent / "data", tmp_path / "moved")
    expected = json.loads((audio_run / "result.json").read_text())["test"]
    for changes in ({}, {"path": moved}):
        result = model.evaluate(**changes)
        assert result["test"] == expected
        assert not result["overlap"]


def test_another_dataset_is_matched_by_name_and_its_overlap_is_told(
    audio_run, tmp_path, monkeypatch, capsys
):
    for label, hz in (("aaa", 1500), ("HIGH", 2510), ("bass", 635)):
        write_noise(tmp_path / f"data/{label}/new.wav", 1, tone_hz=hz)
    trained = next(
        row["source"] for row in uatr_jax.load(audio_run).run.split() if row["part"] == "train"
    )
    shutil.copy(audio_run.parent / "data" / trained, tmp_path / "data/HIGH/renamed.wav")
    flags = [f"--config.data.path={tmp_path / 'data'}", "--config.data.rename.bass=low"]
    monkeypatch.setattr(
        sys, "argv", ["", f"--run={audio_run}", f"--output={tmp_path}/a.json", *flags]
    )
    evaluate.main()
    result = json.loads((tmp_path / "a.json").read_text())
    assert result["test"]["confusion"] == [[5, 0], [0, 2]]
    assert result["overlap"] == {"the same file": 3}
    assert result["without_overlap"]["confusion"] == [[2, 0], [0, 2]]
    assert result["unmatched_classes"]["aaa"]["examples"] == 2
    assert "OVERLAP" in capsys.readouterr().out


def test_macro_f1_is_over_the_classes_that_the_data_have(model, tmp_path):
    for number, hz in enumerate((2510, 2510, 2510, 635)):
        write_noise(tmp_path / f"high/{number}.wav", 0.5, tone_hz=hz)
    result = model.evaluate(path=tmp_path)
    assert result["test"]["confusion"] == [[3, 1], [0, 0]]
    assert result["test"]["macro_f1"] == pytest.approx(6 / 7)
    assert "low: not in these data" in describe(result)


def test_data_without_a_class_in_common_are_refused(model, tmp_path):
    write_noise(tmp_path / "tug/a.wav")
    with pytest.raises(UatrError, match="match none of the run's"):
        model.evaluate(path=tmp_path)


def test_a_flipped_copy_of_a_training_image_counts_as_overlap(crop_model, scenes, tmp_path):
    row = next(row for row in crop_model.run.split() if row["part"] == "train")
    write_image(
        tmp_path / row["label"] / "a.jpg", ImageOps.flip(Image.open(scenes / row["source"]))
    )
    assert crop_model.evaluate(name="folder", path=tmp_path)["overlap"] == {"a near-copy": 1}
