"""Run folders that the first release wrote.

One is from `small_config(write_tones("tones"))`. The other is from two epochs on `write_pieces`,
whose files that release did not group.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import uatr_jax
from tests.leaky import hum, load_images, write_pieces, write_sound, write_turned
from tests.support import small_config, snapshot, texture, write_image, write_tones
from uatr_jax.data import stored as stored_data

STORED = Path(__file__).with_name("stored") / "small_cnn-folder-3f4e61"
ON_PIECES = STORED.with_name("small_cnn-folder-e32484")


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
def on_pieces(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_pieces(Path("pieces"))
    return shutil.copytree(ON_PIECES, Path("runs", ON_PIECES.name))


def train_on_pieces():
    return uatr_jax.train_and_evaluate(small_config("pieces", train__epochs=2))


def test_a_run_on_pieces_keeps_its_split_and_says_that_it_leaks(on_pieces, capsys):
    before, result = snapshot(on_pieces), json.loads((on_pieces / "result.json").read_text())
    assert train_on_pieces() == result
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
    earlier = stored_data.Stored({"data_fingerprint": "6df69e1a33aa3866"}, rows=[])
    source = load_images(tmp_path)
    assert source.fingerprint != earlier.manifest["data_fingerprint"]
    assert stored_data.is_own_data(source, earlier)
    write_image(tmp_path / first, texture(99))
    assert not stored_data.is_own_data(load_images(tmp_path), earlier)
