"""Ultralytics' folders and YAML files."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.builders.image_sets import blank, listed, load, write_files
from tests.support import texture, write_image
from tfds_builders import yolo
from uatr_jax import UatrError

NAMES = "names: {0: mine, 1: wreck}\n"
SET = blank("images/train/a.png images/train/b.png images/val/a.png images/test/c.png") | {
    "labels/train/a.txt": "0 .5 .5 .2 .2",
    "labels/val/a.txt": "1 .1 .1 .6 .1 .6 .6",
}
FOUND = {"images/train/a.png": ("mine",), "images/train/b.png": (), "images/val/a.png": ("wreck",)}


@given(st.lists(st.tuples(st.floats(-0.2, 1.2), st.floats(-0.2, 1.2)), min_size=3, max_size=9))
def test_a_polygon_becomes_the_box_around_it(tmp_path, points):
    (path := tmp_path / "a.txt").write_text("0 " + " ".join(f"{x} {y}" for x, y in points))
    assert yolo.read_yolo(path, None).boxes == ((*np.min(points, 0), *np.max(points, 0)),)


def test_a_missing_label_file_is_an_empty_scene_unless_its_part_has_none(tmp_path):
    found, catalog = listed(write_files(tmp_path, SET | {"data.yaml": NAMES}))
    assert found == FOUND
    unlabelled, empty, redrawn = catalog.describe_left_out()
    assert unlabelled == "Left out, without a box file (1): images/test/c.png"
    assert empty.endswith("as Ultralytics does (1): images/train/b.png")
    assert "(train, val) do not decide the split" in redrawn


def test_a_literal_reading_has_neither_polygons_nor_missing_label_files(tmp_path):
    found, catalog = listed(write_files(tmp_path, SET | {"data.yaml": NAMES}), literal=True)
    assert found == {"images/train/a.png": ("mine",)}
    assert list(catalog.faults) == ["labels/val/a.txt"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("set/data.yaml", "train: images/train\nval: [images/val]\ntest: images/test"),
        ("set/data.yaml", "train: ../images/train\nval: ../images/val\ntest: ../gone"),
        ("set/data.yaml", "path: /gone/set\ntrain: C:\\set\\images\\train\nval: images/val\ntest:"),
        ("set/data.yaml", "train: train.txt\nval: images/val"),
        ("configs/sonar.yml", "path: ../set\ntrain: [images/train, images/val]\nval: images/val"),
    ],
)
def test_the_yaml_file_leads_to_the_same_scenes_as_its_folder(tmp_path, name, text):
    lines = "./images/train/a.png\r\n\r\ndata/images/train/b.png\r\n"
    write_files(tmp_path / "set", SET | {"train.txt": lines})
    download = f"\ndownload: open('{tmp_path / 'ran'}', 'w')\n"
    found, catalog = listed(write_files(tmp_path, {name: text + download + NAMES}) / name)
    assert (found, catalog.root) == (FOUND, tmp_path / "set")
    assert "train, val) do not decide" in catalog.notes[-1]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: elsewhere", "Nothing is downloaded"),
        ("train: {a: b}", "must be a path"),
        ("train: [", "cannot be read"),
        ("epochs: 3", "as train, val or test"),
        ("train: images/test", "without a box file"),
        ("train: images/train\nkpt_shape: many", "kpt_shape is not"),
    ],
)
def test_a_bad_yaml_file_is_named_with_its_cause(tmp_path, text, message):
    with pytest.raises(UatrError, match=message):
        listed(write_files(tmp_path, SET | {"data.yaml": text}) / "data.yaml")


def test_a_class_without_a_name_is_a_fault(tmp_path):
    _, catalog = listed(write_files(tmp_path, SET | {"data.yaml": "names:\n  0:\n  1: wreck"}))
    assert catalog.faults == {"labels/train/a.txt": "line 1 has class 0, whose name is blank"}


def test_a_pose_gives_its_box_only_with_its_shape(tmp_path):
    pose = {"images/a.png": "", "labels/a.txt": "0 .5 .5 .5 .25 .3 .4 2 .6 .6 1"}
    assert "kpt_shape" in listed(write_files(tmp_path, pose))[1].faults["labels/a.txt"]
    write_files(tmp_path, {"data.yaml": f"train: images\nkpt_shape: [2, 3]\n{NAMES}"})
    for path in (tmp_path, tmp_path / "data.yaml"):
        [scene] = listed(path)[1].recordings
        assert scene.annotation.boxes == ((0.25, 0.375, 0.75, 0.625),)


def test_an_oriented_box_may_overhang_but_must_lie_on_the_image(tmp_path):
    write_image(tmp_path / "a.png", texture(0))
    write_files(tmp_path, {"a.txt": "0 -.1 .5 .2 .2 .5 .5 .2 1.1"})
    assert load(tmp_path, scenes=True).examples["boxes"][0] == [[0, 12, 40, 60]]
    write_files(tmp_path, {"a.txt": "0 -.4 .5 -.2 .2 .1 .5 -.2 .8"})
    with pytest.raises(UatrError, match="reaches outside"):
        load(tmp_path)
