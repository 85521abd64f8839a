"""Run folders of format 1, which every release must open.

`stored/released/` is what `stored/make.py` made under commit 6b2dfd3, with that commit's own
predictions. Of the two folders beside it, one is older still, from `small_config("tones")`. The
other is from two epochs on `write_pieces`, whose files were not grouped then.
"""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from flax import nnx
from PIL import Image

import uatr_jax
from tests.leaky import hum, load_images, write_pieces, write_sound, write_turned
from tests.support import small_config, small_overrides, snapshot, texture, write_image, write_tones
from uatr_jax import models
from uatr_jax.detection import scoring
from uatr_jax.inference.extras import Extras
from uatr_jax.inference.scan import scan
from uatr_jax.reporting import run_report
from uatr_jax.runs import RunDir
from uatr_jax.runs.checkpoints import by_name
from uatr_jax.runs.migration import weights
from uatr_jax.runs.migration.datasets import is_regrouped

STORED = Path(__file__).with_name("stored") / "small_cnn-folder-3f4e61"
ON_PIECES = STORED.with_name("small_cnn-folder-e32484")
RELEASED, MINE = STORED.with_name("released"), STORED.with_name("mine.py")
ARRAYS = json.loads((RELEASED / "arrays.json").read_text())
RUNS = {"mine": "tables/networks/mine/0", "cnn_lstm": "cnn_lstm"}
RECORDINGS = ["tones/high/ship0", "tones/low/ship3"]


def read_json(path):
    return json.loads(Path(path).read_text())


def assert_as_released(table, name, atol=0.001):
    expected = pd.read_csv(RELEASED / f"{name}.csv")
    pd.testing.assert_frame_equal(table, expected, check_dtype=False, rtol=0, atol=atol)


@pytest.fixture
def without_run_reports(monkeypatch):
    """Drawing one takes longer than these runs train."""
    monkeypatch.setattr(run_report, "render", lambda *_: "")


@pytest.fixture
def released(tmp_path, monkeypatch, without_run_reports):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True))
    write_tones(Path("tones"))
    return tmp_path


@pytest.mark.parametrize("name", RUNS)
def test_a_classifier_predicts_and_evaluates_as_it_did_and_is_not_written_to(released, name):
    run = Path(RUNS[name])
    before, model = snapshot(run), uatr_jax.load(run, config=MINE)
    assert_as_released(model.predict(RECORDINGS), name)
    evaluated, stored = model.evaluate(), read_json(run / "result.json")
    assert evaluated["test"]["confusion"] == stored["test"]["confusion"]
    assert (evaluated["leaks"], evaluated["overlap"]) == (False, {})
    assert snapshot(run) == before


def test_a_classifier_exports(released):
    assert uatr_jax.load(RUNS["mine"], config=MINE).export("mine.onnx") < 0.001


def test_a_detector_finds_and_names_the_boxes_that_it_did(released, scenes):
    Path("scenes").symlink_to(scenes)
    model, stored = uatr_jax.load("detector"), read_json("detector/result.json")
    table = model.predict([f"scenes/{number:05}.png" for number in range(6)])
    assert_as_released(table, "detector")
    [row] = uatr_jax.summarise("detector", "report").rows
    assert row["f1"] == pytest.approx(stored["test"]["f1"])
    Path("detector/scenes.csv").unlink()
    [whole] = uatr_jax.summarise("detector", "report").rows
    assert whole["f1"] == pytest.approx(row["f1"])
    assert "f1_low" in row and "f1_low" not in whole


def test_a_detector_that_kept_no_scale_searches_a_swath_in_tiles(released, scenes):
    model = uatr_jax.load("detector")
    row = [np.asarray(Image.open(scenes / f"{n:05}.png").resize((190, 190))) for n in range(12)]
    alone, swath = model.predict(row), model.predict(np.hstack(row))
    assert not alone.attrs["flags"] and "tiles" in swath.attrs["flags"]["array[0]"]
    expected = alone[["xmin", "ymin", "xmax", "ymax"]].to_numpy(copy=True)
    expected[:, ::2] += 190 * alone["file"].str[6:-1].astype(int).to_numpy()[:, None]
    taken = scoring.match(swath[["xmin", "ymin", "xmax", "ymax"]].to_numpy(), expected)
    assert (taken >= 0).sum() >= 0.8 * len(expected) > 6


def test_a_sweep_goes_on_where_it_stopped_and_is_reported_as_one(released, capsys):
    """One of its runs has finished, one has trained for an epoch, and one has yet to start."""
    folder, finished = Path("tables/networks"), snapshot(Path(RUNS["mine"]))
    config = (folder / "small/0/config.json").read_bytes()
    overrides = small_overrides("tones", train__epochs=3, model__width=4, optimizer__name="adam")
    assert not uatr_jax.run_sweep(MINE, "networks", "tables", overrides, repeats=1)
    assert "Resuming after 1 epoch and 0 steps" in capsys.readouterr().err

    resumed, unbroken = (
        pd.read_json(file, lines=True).drop(columns="examples_per_s")
        for file in (folder / "small/0/metrics.jsonl", RELEASED / "small.jsonl")
    )
    pd.testing.assert_frame_equal(resumed[list(unbroken)], unbroken, rtol=0, atol=0.001)
    assert (folder / "small/0/config.json").read_bytes() == config
    assert snapshot(Path(RUNS["mine"])) == finished

    begun_now = RunDir(folder / "fewer/0")
    assert begun_now.format_version() == 2
    assert begun_now.config()["frontend"] == RunDir(folder / "small/0").config()["frontend"]
    rows = uatr_jax.summarise(folder, latency=False).rows
    assert [(row["table"], row["variant"]) for row in rows] == [
        (1, "mine"),
        (1, "small"),
        (1, "fewer"),
    ]


def test_a_stopped_scan_resumes(released, capsys):
    for recording in Path("tones").rglob("*.wav"):
        os.utime(recording, (0, 0))
    model, output = uatr_jax.load(RUNS["mine"], config=MINE), Path("scan/scan.csv")
    begun = output.read_bytes()
    scan(model, RECORDINGS, output, model.options(), Extras(), overwrite=False)
    assert "Resuming after 2 files" in capsys.readouterr().err
    assert output.read_bytes().startswith(begun)
    assert_as_released(pd.read_csv(output), "mine")


def test_only_a_checkpoint_of_format_1_is_converted_so_a_run_can_stop_at_any_point(released):
    run = RunDir("cnn_lstm")
    converted = run.best_arrays()
    with run.checkpoints() as checkpoints:
        # What the migration would change if it took this checkpoint for an old one.
        old = {name: np.ones(shape) for name, shape in ARRAYS["cnn_lstm"]["arrays"].items()}
        checkpoints.offer(151, {"best": old}, {"steps": 1})
    assert run.checkpoints().restore({"best": None})[1] == {"steps": 1}
    np.testing.assert_equal(run.best_arrays(), old)
    assert old.keys() - converted.keys()


@pytest.mark.parametrize("name", ARRAYS)
def test_the_released_arrays_of_a_changed_network_fit_it_and_so_do_the_optimisers(name):
    network = models.build(name, tuple(ARRAYS[name]["input_shape"]), 3)
    params, stats = nnx.state(network, nnx.Param, ...)
    wanted = by_name({"params": {"network": params}, "stats": {"network": stats}})
    released = {
        key: np.broadcast_to(np.float32(1), shape) for key, shape in ARRAYS[name]["arrays"].items()
    }

    def as_state(arrays):
        moments = {
            key.replace("params", "optimizer.0.mu", 1): array
            for key, array in arrays.items()
            if key.startswith("params")
        }
        return {f"weights.{key}": array for key, array in arrays.items()} | moments

    for old, new in ((released, wanted), (as_state(released), as_state(wanted))):
        shapes = {key: array.shape for key, array in weights.upgraded(name, old).items()}
        assert shapes == {key: array.shape for key, array in new.items()}


def test_it_is_read_with_every_key_that_a_run_has_today(audio_run):
    new = RunDir(audio_run)
    for old in map(RunDir, (STORED, ON_PIECES, RELEASED / "cnn_lstm")):
        assert old.manifest().keys() == new.manifest().keys()
        assert new.result().keys() - old.result().keys() <= {"responses", "accepts_other_responses"}
        for section in ("data", "augment", "optimizer", "train", "test"):
            assert old.config()[section].keys() == new.config()[section].keys()


@pytest.mark.parametrize(
    ("version", "message"), [(3, "format 3.* Upgrade uatr-jax"), (None, "not a run folder")]
)
def test_an_unknown_format_is_refused_and_left_alone(run, version, message):
    manifest = read_json(run / "manifest.json") | {"format_version": version}
    (run / "manifest.json").write_text(json.dumps(manifest))
    before = snapshot(run)
    for attempt in (
        lambda: uatr_jax.load(run),
        lambda: uatr_jax.summarise(run),
        lambda: uatr_jax.train_and_evaluate(small_config("tones"), run),
    ):
        with pytest.raises(uatr_jax.UatrError, match=message):
            attempt()
    assert snapshot(run) == before


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tones(Path("tones"))
    return shutil.copytree(STORED, Path("runs", STORED.name))


def test_its_own_command_finds_it_and_finishes_it_from_its_checkpoint(run, capsys):
    stored = read_json(run / "result.json")
    assert stored.items() <= uatr_jax.train_and_evaluate(small_config("tones")).items()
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


def test_it_knows_its_vessels_in_another_folder_but_not_once_they_are_regrouped(run):
    write_sound(Path("later"), "low/ship1/new.wav", hum("low", 0, 1))
    write_sound(Path("later"), "low/ship9/new.wav", hum("low", 9, 1))
    parts = pd.read_csv(run / "split.csv").groupby("group")["part"].first()
    assert parts["low/ship1"] != "test"
    assert uatr_jax.load(run).evaluate(path="later")["overlap"] == {"the same subfolder": 2}
    split = pd.read_csv(run / "split.csv").drop_duplicates("source")
    split.assign(group=range(len(split))).drop(columns="start_s").to_csv("tones/regrouped.csv")
    with pytest.raises(uatr_jax.UatrError, match="whose data differed"):
        uatr_jax.train_and_evaluate(small_config("tones/regrouped.csv"), run)


@pytest.fixture
def on_pieces(tmp_path, monkeypatch, without_run_reports):
    monkeypatch.chdir(tmp_path)
    write_pieces(Path("pieces"))
    return shutil.copytree(ON_PIECES, Path("runs", ON_PIECES.name))


def train_on_pieces():
    return uatr_jax.train_and_evaluate(small_config("pieces", train__epochs=2))


def test_a_run_on_pieces_keeps_its_split_and_says_that_it_leaks(on_pieces, capsys):
    before, result = snapshot(on_pieces), read_json(on_pieces / "result.json")
    assert train_on_pieces()["test"] == result["test"]
    assert snapshot(on_pieces) == before
    assert "LEAKING" in capsys.readouterr().err.splitlines()[-2]
    assert uatr_jax.summarise(on_pieces, "report", latency=False).rows[0]["leaks"] is None

    evaluated = uatr_jax.load(on_pieces).evaluate()
    assert evaluated["test"]["confusion"] == result["test"]["confusion"]
    assert (evaluated["leaks"], evaluated["overlap"]) == (True, {"the same recording": 16})

    (on_pieces / "result.json").unlink()
    resumed = train_on_pieces()
    assert (resumed["leaks"], resumed["parts"]) == (True, result["parts"])
    assert (on_pieces / "split.csv").read_bytes() == before[on_pieces / "split.csv"]


def test_it_is_refused_once_a_test_file_has_changed(on_pieces):
    tested = pd.read_csv(on_pieces / "split.csv").query("part == 'test'")["source"].iloc[0]
    write_sound(Path("pieces"), tested, hum("low", 9, 1))
    with pytest.raises(uatr_jax.UatrError, match="whose data differed"):
        train_on_pieces()
    with pytest.raises(uatr_jax.UatrError, match="have changed since the run"):
        uatr_jax.load(on_pieces).evaluate()


def test_it_finds_copies_of_its_files_while_they_remain_and_else_says_that_it_cannot(on_pieces):
    write_sound(Path("other"), "low/trimmed.wav", hum("low", 0, 4)[99:] / 2)
    model = uatr_jax.load(on_pieces)
    assert model.evaluate(path="other")["overlap"] == {"a near-copy": 7}
    shutil.rmtree("pieces")
    assert "unverified" in model.evaluate(path="other")["scope"]


def test_turned_images_are_known_by_their_old_fingerprint_even_if_the_split_omits_them(
    tmp_path,
):
    first, *_ = write_turned(tmp_path, suffix="png")
    manifest, source = {"data_fingerprint": "6df69e1a33aa3866"}, load_images(tmp_path)
    assert source.fingerprint != manifest["data_fingerprint"]
    assert is_regrouped(source, manifest, split=[])
    write_image(tmp_path / first, texture(99))
    assert not is_regrouped(load_images(tmp_path), manifest, split=[])
