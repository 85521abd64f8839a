import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.leaky import load_images, write_pieces, write_turned
from tests.support import small_config, texture, write_image, write_noise, write_voc
from uatr_jax import UatrError, audit_dataset, load_config
from uatr_jax.config import DataSettings, check
from uatr_jax.data import loading, splits
from uatr_jax.data.dataset import Dataset
from uatr_jax.studies.audit import baseline
from uatr_jax.studies.audit.lists import read_list


def audit(config, workdir, *lists, data=None):
    audit_dataset(config, workdir, lists, data=data)
    return {row["check"]: row for row in json.loads((workdir / "audit.json").read_text())}


def write_ships(root, confounded):
    for index, label in enumerate(("high", "low")):
        for ship in range(15):
            day = 1 + (14 * index + ship // 2 if confounded else ship)
            name = root / label / f"ship{ship}" / f"2020-03-{day:02}.wav"
            write_noise(name, 1, 8000 << (confounded and index), tone_hz=2500 / (1 + 3 * index))
    return root


def test_sound_data_pass_every_check(tmp_path):
    found = audit(small_config(write_ships(tmp_path / "data", False)), tmp_path)
    assert {row["verdict"] for row in found.values()} == {"fine"}
    assert {"shortcut: date", "shortcut: level"} < found.keys()


def test_planted_faults_are_found(tmp_path):
    root = write_ships(tmp_path / "data", True)
    shutil.copy(root / "high/ship0/2020-03-01.wav", root / "low/ship1/copy.wav")
    (tmp_path / "train.txt").write_text("path label\r\nD:\\sets\\high\\ship0\\2020-03-01.WAV 0\r\n")
    (tmp_path / "test.txt").write_text("ship1/copy.wav,1\nlow/ship2/2020-03-16\nmissing.wav\n")
    found = audit(
        small_config(root, data__split="clip"),
        tmp_path,
        tmp_path / "train.txt",
        tmp_path / "test.txt",
    )
    assert {check for check, row in found.items() if row["verdict"] == "problem"} == {
        "duplicates",
        "groups shared between parts",
        "groups shared in the lists",
        "shortcut: date",
        "shortcut: sample rate",
        "shortcut: level",  # Resampling takes away half of the noise.
    }
    assert found["groups shared in the lists"]["figures"]["shared"] == 0.5
    assert "missing.wav" in found["names in the lists"]["text"]


def test_a_size_shortcut_and_a_split_that_cannot_be_made_are_findings(tmp_path):
    for number in range(26):
        label, side = ("rare", 90) if number < 2 else (("small", 30), ("large", 60))[number % 2]
        write_image(tmp_path / f"data/{label}/{number}.png", texture(number, (side, side + number)))
    config = load_config(
        "configs/sonar_mobilevit.py", {"data.name": "folder", "data.path": str(tmp_path / "data")}
    )
    found = audit(config, tmp_path)
    assert found["shortcut: image size"]["verdict"] == "problem"
    assert "rare has 2 scenes" in found["groups shared between parts"]["text"]


def test_unknown_vessels_are_unverified_and_twins_are_named_and_shown(tmp_path):
    origins = write_pieces(tmp_path / "data")
    found = audit(small_config(tmp_path / "data"), tmp_path)
    assert found["groups shared between parts"]["verdict"] == "unverified"
    assert found["near twins"]["verdict"] == "unverified"
    twins = found["near twins"]["twins"]
    assert {one[key] for one in twins for key in ("source", "twin")} == origins.keys()
    assert all(origins[one["source"]] == origins[one["twin"]] for one in twins)
    page = (tmp_path / "audit.html").read_text()
    assert all(text in page for text in ("Leakage is unverified", twins[0]["twin"], "<img"))


def test_twins_that_a_split_parts_come_first_and_classes_may_be_digits(tmp_path):
    origins = write_turned(root := tmp_path / "data", scenes=8)
    for label, digit in ("a0", "b1"):
        (root / label).rename(root / digit)
    origins = {str("ab".index(name[0])) + name[1:]: scene for name, scene in origins.items()}
    overrides = {"data.name": "folder", "data.path": str(root), "data.split": "recording"}
    config = load_config("configs/sonar_mobilevit.py", overrides)
    found = audit(config, tmp_path)
    table = splits.make(load_images(root), check(config).data).table
    scenes = table["source"].map(origins)
    parted = scenes[table["part"] == "test"].isin(scenes[table["part"] == "train"])
    assert found["near twins"]["figures"]["share"] == parted.mean() > 0.1
    first = found["near twins"]["twins"][0]
    assert (first["part"], first["twin_part"]) == ("test", "train")
    assert found["near twins"]["verdict"] == "problem"
    assert "clip split against grouped" in found


def test_a_detectors_frames_are_audited_where_the_set_has_no_crops(tmp_path):
    frames = tmp_path / "data/watertank-segmentation"
    for number in range(12):
        write_image(frames / f"Images/{number}.png", texture(number))
        write_voc(frames / f"BoxAnnotations/{number}.xml", [("can", 9, 9, 50, 40)][: number % 4])
    overrides = {"data.name": "marine_debris", "data.path": str(tmp_path / "data")}
    found = audit(load_config("configs/pso_detector.py", overrides), tmp_path)
    assert found["duplicates"]["figures"]["files"] == 12
    assert found["groups in each class"]["figures"]["fewest_groups"] == 9


def test_arrays_are_audited_and_a_vessels_own_offset_shows_as_a_fall(tmp_path):
    rng, vessels = np.random.default_rng(0), np.repeat(np.arange(24), 5)
    inputs = rng.standard_normal((24, 8))[vessels] + 0.1 * rng.standard_normal((120, 8))
    inputs[1] = inputs[0]
    config = load_config("configs/cnn_lstm.py", {"frontend.name": "identity"})
    data = Dataset.from_arrays(inputs, vessels % 2, groups=vessels)
    found = audit(config, tmp_path, data=data)
    assert found["duplicates"]["figures"]["distinct_files"] == 119
    assert found["groups shared between parts"]["verdict"] == "fine"
    assert found["clip split against grouped"]["verdict"] == "caution"


def test_a_list_that_does_not_name_its_part_is_refused(tmp_path):
    (tmp_path / "files.txt").write_text("high/ship0/a.wav\n")
    with pytest.raises(UatrError, match="must say which set"):
        audit(small_config(tmp_path), tmp_path, tmp_path / "files.txt")


@given(
    paths=st.lists(
        st.from_regex(r"([a-zé0-9]{1,4}[ /]){0,3}[a-z0-9_-]{1,6}\.(wav|jpg)", fullmatch=True),
        min_size=1,
    ),
    line=st.sampled_from(["{}", "{} 3", "{}\tTug", "{},1", '"{}";Tug', "  ./{} ", "7,{},Tug"]),
    heading=st.sampled_from(["", "\ufeff", "# Split 1\n", "path,label\n", "\n"]),
    ending=st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_a_list_gives_its_paths_however_it_was_saved(paths, line, heading, ending):
    with tempfile.TemporaryDirectory() as folder:
        text = heading + ending.join(map(line.format, paths))
        (file := Path(folder, "train.txt")).write_bytes(text.encode())
        assert read_list(file) == paths


def audit_public(real_data, workdir, config, name, *lists):
    overrides = {"data.name": name, "data.path": str(real_data / name)}
    return audit(load_config(f"configs/{config}.py", overrides), workdir, *lists)


def audited_examples(real_data, name, **reading):
    """At the audit's size, so that they are prepared once."""
    data = DataSettings(name=name, path=real_data / name)
    return loading.load(data, "image", image_size=baseline.IMAGE_SIZE, **reading).examples


@pytest.mark.real_data
def test_deepships_published_split_shares_ships_and_its_dates_give_classes_away(
    real_data, tmp_path
):
    lists = real_data.glob("lists/deepship_zhu_*.txt")
    found = audit_public(real_data, tmp_path, "bahtnet", "deepship", *lists)
    shared = found["groups shared in the lists"]["figures"]["shared"]
    assert shared == pytest.approx(0.72, abs=0.03)
    by_date = found["shortcut: date, in the whole dataset"]["text"]
    assert "Cargo and Tug from Passengership and Tanker" in by_date


@pytest.mark.real_data
def test_sctd_has_its_published_counts_and_its_copies(real_data):
    crops = audited_examples(real_data, "sctd")
    assert len(crops) == 514
    assert crops[["source", "content", "group"]].nunique().tolist() == [497, 451, 314]


@pytest.mark.real_data
def test_marine_debris_has_its_published_counts_and_its_sizes_give_classes_away(
    real_data, tmp_path, monkeypatch
):
    monkeypatch.setattr("uatr_jax.studies.audit.checks.MOST_EXAMPLES", 400)
    found = audit_public(real_data, tmp_path, "sonar_mobilevit", "marine_debris")
    assert found["shortcut: image size"]["verdict"] == "problem"
    crops = audited_examples(real_data, "marine_debris")
    tires = crops[crops["label"] == "tire"]
    assert (len(crops), len(tires)) == (2364, 331)
    assert tires["group"].value_counts().max() < 50
    frames = audited_examples(real_data, "marine_debris", scenes=True).set_index("source")
    frame = "watertank-segmentation/Images/marine-debris-aris3k-15.png"
    assert frames["boxes"][frame] == [[88, 293, 130, 352]]
