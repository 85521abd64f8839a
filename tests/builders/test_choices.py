"""The keys that choose classes and name groups, whatever the format of the boxes."""

import numpy as np
import pytest
from pydantic import ValidationError

from tests.builders.image_sets import document, load, write_files
from tests.support import texture, write_image, write_voc
from uatr_jax import UatrError
from uatr_jax.config import DataSettings
from uatr_jax.data import loading, splits
from uatr_jax.duplicates.named import join_named
from uatr_jax.duplicates.twins import Bond, Kind, as_twins

CLASSES = ["wall", "can", "tire"]
SCENES = {"a": [0, 1], "b": [0], "c": [2]}


def write_scenes(root, form, scenes):
    for seed, (name, kinds) in enumerate(scenes.items()):
        write_image(root / f"images/{name}.png", texture(seed))
        if form == "voc":
            write_voc(root / f"images/{name}.xml", [(CLASSES[k], 1, 1, 40, 30) for k in kinds])
        elif form == "yolo":
            lines = "".join(f"{kind} .25 .25 .5 .5\n" for kind in kinds)
            write_files(root, {f"labels/{name}.txt": lines, "classes.txt": "\n".join(CLASSES)})
    if form == "coco":
        boxes = {
            f"{name}.png": [{"category_id": kind, "bbox": [0, 0, 40, 30]} for kind in kinds]
            for name, kinds in scenes.items()
        }
        categories = [{"id": number, "name": name} for number, name in enumerate(CLASSES)]
        write_files(root, {"boxes.json": document(boxes, categories)})
    return root


@pytest.mark.parametrize("form", ["voc", "yolo", "coco"])
def test_an_ignored_class_loses_its_boxes_and_its_images_stay(tmp_path, form):
    chosen = {"ignore": "wall", "rename": {"can": "litter"}}
    scenes = load(write_scenes(tmp_path, form, SCENES), scenes=True, **chosen)
    assert list(scenes.examples["box_labels"]) == [("litter",), (), ("tire",)]
    assert list(scenes.examples["boxes"]) == [[[0, 0, 40, 30]], [], [[0, 0, 40, 30]]]
    assert "Empty scenes: 1 image, 1 scene, 0 targets" in scenes.summary
    assert list(load(tmp_path, **chosen).examples["label"]) == ["litter", "tire"]


def test_a_detector_is_not_trained_without_any_box(tmp_path):
    data = DataSettings(name="folder", path=write_scenes(tmp_path, "coco", SCENES), ignore=CLASSES)
    with pytest.raises(UatrError, match="needs targets"):
        loading.load_checked(data, "image", image_size=(8, 8), scenes=True)


def test_a_pattern_keeps_each_pass_in_one_part(tmp_path):
    names = [f"{side}_pass{number}" for number in range(6) for side in ("left", "right")]
    write_scenes(tmp_path, "coco", {name: [1] * (name[-1] < "3") for name in names})
    passes = load(tmp_path, scenes=True, group_pattern=r"_(pass\d)")
    split = splits.make(passes, DataSettings())
    assert list(split.table["group"]) == [name[-9:-4] for name in split.table["source"]]
    assert split.leaks is False
    assert (split.table.groupby(["part", "label"]).size() == [2] * 6).all()

    some = load(tmp_path, scenes=True, group_pattern="pass[0-4]")
    assert list(some.files.index[~some.files["identified"]]) == [
        "images/left_pass5.png",
        "images/right_pass5.png",
    ]
    assert splits.make(some, DataSettings()).leaks is None


def test_a_pattern_that_is_invalid_or_matches_nothing_is_refused(tmp_path):
    with pytest.raises(ValidationError, match="not a regular expression"):
        DataSettings(group_pattern="*_tile")
    path = write_scenes(tmp_path, "coco", SCENES)
    data = DataSettings(name="folder", path=path, group_pattern=r"dive\d")
    with pytest.raises(UatrError, match=r"finds no group .* like images/a\.png"):
        loading.load_checked(data, "image", image_size=(8, 8))
    # A run's pattern must not stop it from being evaluated on files that are named otherwise.
    assert load(path, group_pattern=r"dive\d").fingerprint == load(path).fingerprint


def test_look_alikes_cannot_chain_named_groups_and_copies_can():
    names = np.repeat([0, 1, 2, 3], [10, 10, 10, 2])
    pairs, likeness = np.array([[0, 10], [11, 20], [1, 30]]), [0.8, 0.99, 0.7]
    twins = as_twins(pairs, likeness, Kind.COPY, Bond.CAPPED)
    joined = join_named(twins, names.tolist(), np.full(32, 32))
    np.testing.assert_array_equal(joined, np.array([0, 10, 10, 0])[names])
