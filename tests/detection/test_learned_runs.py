"""Whole runs of the learned detector, on simulated scenes with a small backbone."""

import json
import shutil
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import uatr_jax
from tests.support import sonar_config, write_image
from tfds_builders import seabed
from uatr_jax import predict
from uatr_jax.detection import scoring
from uatr_jax.detection.learned import inputs
from uatr_jax.io import memos
from uatr_jax.runs import RunDir
from uatr_jax.studies.compare.summary import summarise

CORNERS = ["xmin", "ymin", "xmax", "ymax"]


def config_of(**changes):
    settings = {
        "data.seabed.scenes": sonar_config("pso_detector").data.seabed.scenes,
        "frontend.image_size": 64,
        "augment.views": 8,
        "model.backbone": "small_cnn",
        "model.width": 32,
        "model.depth": 2,
        "model.dropout": 0,
        "optimizer.learning_rate": 0.01,
        "train.start_from": "",
        "train.frozen": False,
        "train.precision": "float32",
        "train.epochs": 14,
    }
    dotted = {key.replace("__", "."): value for key, value in changes.items()}
    return uatr_jax.load_config("configs/robust_detector.py", settings | dotted)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    uatr_jax.train_and_evaluate(config_of(), folder := tmp_path_factory.mktemp("learned"))
    return RunDir(folder)


@pytest.fixture(scope="module")
def model(run, tmp_path_factory):
    return uatr_jax.load(shutil.copytree(run.path, tmp_path_factory.mktemp("moved") / "run"))


def pasted(rows, columns, seed=0, side=200):
    """New scenes side by side, with their boxes and classes."""
    canvas, boxes, labels = Image.new("L", (columns * side, rows * side)), [], []
    for number in range(rows * columns):
        labels.append(list(seabed.TARGETS)[number % 3])
        pixels, box = seabed.draw_scene(labels[-1], np.random.default_rng([99, seed, number]))
        corner = side * (number % columns), side * (number // columns)
        canvas.paste(Image.fromarray(pixels).resize((side, side)), corner)
        boxes.append(side * box + corner * 2)
    return canvas, np.array(boxes), labels


def found_in(table, truth):
    return (scoring.match(table[CORNERS].to_numpy(float), truth) >= 0).sum()


def test_it_finds_unseen_targets_and_reports_them(run):
    result = run.finished()
    assert result["test"]["f1"] > 0.6
    assert result["test"]["map50"] > 0.4
    assert set(result["test"]["per_class"]) == {"aircraft", "mine", "wreck"}
    assert "mAP50-95" in run.report.read_text()


def test_a_moved_run_predicts_the_boxes_that_it_was_scored_on(run, model, scenes):
    scored, result = pd.read_csv(run.path / "predictions.csv"), run.finished()
    kept = scored[scored["score"] >= result["threshold"]]
    table = model.predict([scenes / name for name in scored["source"].unique()])
    assert list(table["label"]) == list(kept["label"])
    np.testing.assert_allclose(table.iloc[:, 1:6], kept.iloc[:, 1:6], atol=0.11)
    assert model.evaluate()["test"]["f1"] == result["test"]["f1"]


@pytest.mark.parametrize("which", ["learned", "pso"])
@pytest.mark.parametrize(("rows", "columns"), [(4, 4), (1, 20)])
def test_pasted_scenes_keep_their_targets(model, detector_run, which, rows, columns):
    model = model if which == "learned" else uatr_jax.load(detector_run)
    canvas, truth, _ = pasted(rows, columns)
    corners = truth[:, :2] // 200 * 200
    alone = [model.predict(canvas.crop((*corner, *corner + 200))) for corner in corners]
    found_alone = sum(map(found_in, alone, (truth - np.tile(corners, 2))[:, None]))
    f1_alone = 2 * found_alone / (sum(map(len, alone)) + len(truth))
    table = model.predict(canvas)
    assert f1_alone > 0.5
    assert 2 * found_in(table, truth) / (len(table) + len(truth)) > 0.9 * f1_alone
    assert found_in(model.predict(canvas, tile="whole"), truth) <= 1
    assert "tiles" in table.attrs["flags"]["array[0]"]


def test_an_image_of_another_kind_is_flagged_and_a_scene_is_not(model):
    stripes = np.tile(np.repeat(np.uint8([0, 255]), 20), (200, 5))
    flags = model.predict([pasted(1, 1)[0], stripes]).attrs["flags"]
    assert list(flags) == ["array[1]"]
    assert "unlike" in flags["array[1]"]


def write_coco(folder, mosaics):
    """With ids that are not in the order of any name."""
    kinds = {"wreck": 7, "mine": 3, "aircraft": 12}
    images, annotations = [], []
    for number, (canvas, boxes, labels) in enumerate(mosaics):
        write_image(folder / f"pass {number}.png", canvas)
        images.append({"id": 50 - number, "file_name": f"pass {number}.png"})
        for box, label in zip(boxes, labels, strict=True):
            record = {"id": len(annotations) + 1, "image_id": 50 - number, "iscrowd": 0, "area": 1}
            bbox = [*box[:2].round(2), *(box[2:].round(2) - box[:2].round(2))]
            annotations.append(record | {"category_id": kinds[label], "bbox": bbox})
    categories = [{"id": number, "name": name} for name, number in kinds.items()]
    document = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    (folder / "instances.json").write_text(json.dumps(document))
    return folder / "instances.json"


def run_predict(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["predict", *map(str, arguments)])
    predict.main()


def test_coco_results_give_pycocotools_the_map_that_evaluate_gives(model, tmp_path, monkeypatch):
    annotations = write_coco(tmp_path / "survey", [pasted(1, 1 + n % 2, n) for n in range(9)])
    output, survey = tmp_path / "found.json", annotations.parent
    flags = [f"--run={model.run.path}", f"--output={tmp_path}/found.csv", "--min-score=0", survey]
    run_predict(monkeypatch, *flags, f"--coco={output}", f"--coco-ids={annotations}")
    truth = COCO(annotations)
    scorer = COCOeval(truth, truth.loadRes(str(output)), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    ours = model.evaluate(name="folder", path=survey)["test"]
    assert ours["map50"] > 0.2
    np.testing.assert_allclose([ours["map50_95"], ours["map50"]], scorer.stats[:2], atol=0.02)
    results = json.loads(output.read_text())
    assert model.as_coco(model.predict(survey, min_score=0), annotations) == results
    assert model.as_coco(model.predict(survey, min_score=0))[0]["image_id"] == "pass 0"

    before = annotations.read_text()
    with pytest.raises(uatr_jax.UatrError, match="holds the annotations"):
        twice = f"--coco={annotations}", f"--coco-ids={annotations}"
        run_predict(monkeypatch, *flags, *twice, "--overwrite")
    annotations.write_text(before.replace('"mine"', '"rock"'))
    with pytest.raises(uatr_jax.UatrError, match="no category for this run's class 'mine'"):
        run_predict(monkeypatch, *flags, f"--coco={output}", f"--coco-ids={annotations}")


def test_the_onnx_file_gives_the_boxes_that_predict_gives(model, tmp_path):
    assert model.export(tmp_path / "detector.onnx") < 1e-3
    session = onnxruntime.InferenceSession(tmp_path / "detector.onnx")
    facts = session.get_modelmeta().custom_metadata_map
    scene = np.asarray(pasted(1, 1, side=64)[0])
    batch = np.float32(np.dstack([scene] * 3)[None] / 255)
    [boxes], [scores], [class_scores] = session.run(None, {"image": batch})
    table, best = model.predict(scene, min_score=0), scores.argmax()
    assert (scores > 0).sum() == len(table)
    np.testing.assert_allclose(64 * boxes[best], table.loc[0, CORNERS].astype(float), atol=0.1)
    assert json.loads(facts["classes"])[class_scores[best].argmax()] == table.loc[0, "label"]
    assert json.loads(facts["threshold"]) == model.run.finished()["threshold"]


def test_a_report_compares_it_with_the_swarm_on_the_same_scenes(run, detector_run, tmp_path):
    swarm, learned = summarise([detector_run, run.path], tmp_path).rows
    assert swarm["table"] == learned["table"]
    assert learned["f1_difference"] == pytest.approx(learned["f1"] - swarm["f1"])
    assert learned["map50 of mine"] == run.finished()["test"]["per_class"]["mine"]["map50"]


class Killed(Exception):
    pass


def kill(row):
    raise Killed


def test_a_frozen_run_on_swaths_resumes_and_computes_each_map_once(run, tmp_path, monkeypatch):
    write_coco(tmp_path / "survey", [pasted(1, 6, seed) for seed in range(6)])
    config = config_of(
        data__name="folder",
        data__path=tmp_path / "survey",
        data__fractions=(0.5, 0.25, 0.25),
        data__split="recording",  # Simulated targets look alike, which would join the swaths.
        frontend__tile=200,
        augment__views=2,
        train__start_from=run.path,
        train__keep_head=True,
        train__frozen=True,
        train__epochs=2,
        optimizer__learning_rate=1e-4,
    )
    whole = uatr_jax.train_and_evaluate(config, tmp_path / "whole")
    assert whole["test"]["f1"] > 0.4
    assert sum(part["examples"] for part in whole["parts"].values()) == 6

    keep = memos.keep
    monkeypatch.setattr(
        memos, "keep", lambda *given: (given[0] == inputs.FOLDER and pytest.fail()) or keep(*given)
    )
    with pytest.raises(Killed):
        uatr_jax.train_and_evaluate(config, tmp_path / "killed", callbacks=[kill])
    assert uatr_jax.train_and_evaluate(config, tmp_path / "killed")["test"] == whole["test"]

    def kernels(folder, part):
        arrays = RunDir(folder).best_arrays().items()
        return np.hstack(
            [own.ravel() for name, own in sorted(arrays) if part in name and "kernel" in name]
        )

    np.testing.assert_array_equal(
        kernels(tmp_path / "whole", "backbone"), kernels(run.path, "backbone")
    )
    assert (kernels(tmp_path / "whole", "head") != kernels(run.path, "head")).any()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model__backbone": "dinov2"}, "multiple of 14"),
        ({"frontend__image_size": 1024}, "cut into tiles"),
        ({"frontend__tile": 3}, "32 pixels or more, auto or whole"),
        ({"train__refit_at": (0.5,)}, "no effect"),
        ({"optimizer__name": "adamm"}, "adamw"),
    ],
)
def test_a_bad_setting_is_refused_with_its_cause(changes, message, tmp_path):
    with pytest.raises(uatr_jax.UatrError, match=message):
        uatr_jax.train_and_evaluate(config_of(**changes), tmp_path / "run")


def test_too_many_tiles_are_refused_before_any_is_searched(model, monkeypatch):
    monkeypatch.setattr("uatr_jax.detection.prediction.MOST_TILES", 100)
    with pytest.raises(uatr_jax.UatrError, match="more than 100 tiles; give a larger --tile"):
        model.predict(pasted(1, 2)[0], tile=32)


def test_a_classifier_refuses_a_detectors_options(crop_run, scenes):
    with pytest.raises(uatr_jax.UatrError, match="tile is for a detector"):
        uatr_jax.load(crop_run).predict(scenes / "00002.png", tile=100)
