"""Boxes as Pascal VOC's devkit defines them, and layouts that would be misread."""

import numpy as np
import pytest

from tests.builders.image_sets import write_files
from tests.detection.stand_ins import Scripted, searcher_of
from tests.support import texture, write_image, write_voc
from tfds_builders import ImageFolder, voc
from uatr_jax import UatrError
from uatr_jax.config import DataSettings
from uatr_jax.data import loading
from uatr_jax.detection.boxes import Found
from uatr_jax.detection.scenes import Findings


def mark_difficult(path, label):
    name = f"<name>{label}</name>"
    path.write_text(path.read_text().replace(name, f"{name}<difficult>1</difficult>"))


def test_voc_corners_are_whole_pixels_counted_from_one(tmp_path):
    write_voc(
        path := tmp_path / "a.xml", [("a", 1, 1, 80, 60), ("b", 5, 7, 5, 7), ("c", 0, 0, 9, 9)]
    )
    assert voc.read_voc(path).boxes == ((0, 0, 80, 60), (4, 6, 5, 7), (0, 0, 9, 9))
    mark_difficult(path, "b")
    assert voc.read_voc(path, literal=True).boxes[:2] == ((1, 1, 80, 60), (5, 7, 5, 7))


def test_a_difficult_object_is_no_crop_no_miss_and_no_false_alarm(tmp_path):
    write_image(tmp_path / "a.png", texture(0))
    write_voc(tmp_path / "a.xml", [("wreck", 1, 1, 40, 30), ("faint", 41, 31, 80, 60)])
    mark_difficult(tmp_path / "a.xml", "faint")
    data = DataSettings(name="folder", path=tmp_path)
    crops, whole = (loading.load(data, "image", image_size=(8, 8), scenes=s) for s in (False, True))
    assert list(crops.examples["label"]) == ["wreck"]
    assert "Left out, boxes marked difficult (1): a.png" in crops.summary

    on_faint, on_wreck, on_nothing = [0.5, 0.5, 1, 0.9], [0, 0, 0.5, 0.5], [0.5, 0, 1, 0.5]
    boxes = np.array([on_faint, on_wreck, on_nothing])
    found = Found(boxes, np.array([0.9, 0.8, 0.7]), np.zeros(3, int))
    searcher = searcher_of(Scripted([found]), tile="whole")
    figures = Findings.of(searcher, whole, whole.examples).scores(least=0.1)
    assert (figures["precision"], figures["recall"], figures["ap50"]) == (0.5, 1, 1)


@pytest.mark.parametrize(
    ("names", "text", "message"),
    [
        ("a/1.png b/2.png b/2.json", '{"shapes": [], "imagePath": ""}', "LabelMe annotations"),
        ("train2017/1.png val2017/2.png", "", "are parts, not classes"),
        ("images/1.png masks/1.png", "", "segmentation masks, such as masks/1.png"),
        ("img/1.png Mask/1.png", "", "segmentation masks"),
        ("mine/1.png mine/gt/1.png wreck/2.png", "", "segmentation masks"),
        ("mine/1.png mine/1_mask.png wreck/2.png", "", "segmentation masks"),
    ],
)
def test_other_layouts_are_not_taken_for_class_folders(tmp_path, names, text, message):
    with pytest.raises(UatrError, match=message):
        ImageFolder(path=write_files(tmp_path, dict.fromkeys(names.split(), text)))


def test_a_class_may_be_called_mask_and_have_notes_in_json(tmp_path):
    write_files(tmp_path, {"mask/1.png": "", "fin/1.png": "", "fin/1.json": '{"depth": 3}'})
    assert [one.label for one in ImageFolder.list_images(tmp_path, False).recordings] == [
        "fin",
        "mask",
    ]
