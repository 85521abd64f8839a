"""COCO files as tools write them, against pycocotools."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from pycocotools import mask as masks
from pycocotools.coco import COCO

from tests.builders.image_sets import CATEGORIES, blank, document, listed, load, write_files
from tests.support import texture, write_image
from uatr_jax import UatrError
from uatr_jax.errors import FileError
from uatr_jax.io import coco

MINE, WRECK = ({"category_id": number, "bbox": [10, 20, 40, 20]} for number in (3, 7))


def read(folder, text):
    return coco.read(write_files(folder, {"a.json": text}) / "a.json")


BOXES = st.fixed_dictionaries(
    {
        "category_id": st.sampled_from([3, 7]),
        "bbox": st.lists(st.floats(0, 500), min_size=4, max_size=4),
        "iscrowd": st.sampled_from([0, 1]),
    }
)


@given(st.lists(st.lists(BOXES, max_size=3), max_size=4))
def test_boxes_are_those_that_pycocotools_reads(tmp_path, scenes):
    ours = read(tmp_path, document({f"{number}.png": boxes for number, boxes in enumerate(scenes)}))
    theirs = COCO(tmp_path / "a.json")
    assert [image.id for image in ours.images] == theirs.getImgIds()
    for image in ours.images:
        assert image.file_name == theirs.imgs[image.id]["file_name"]
        for box, expected in zip(image.boxes, theirs.imgToAnns[image.id], strict=True):
            assert ours.categories[box.category_id] == theirs.cats[expected["category_id"]]["name"]
            assert box.difficult == expected["iscrowd"]
            x, y, width, height = expected["bbox"]
            assert box.corners == (x, y, x + width, y + height)


@given(arrays(bool, st.tuples(st.integers(1, 40), st.integers(1, 9))))
def test_the_box_around_a_mask_is_that_of_pycocotools(tmp_path, mask):
    packed = masks.encode(np.asfortranarray(mask, np.uint8))
    changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
    runs = np.diff(changes, prepend=0, append=mask.size).tolist()
    outlines = [
        {"category_id": 3, "segmentation": {"size": mask.shape, "counts": counts}}
        for counts in (packed["counts"].decode(), runs)
    ]
    [image] = read(tmp_path, document({"a.png": outlines})).images
    x, y, width, height = masks.toBbox(packed)
    assert [box.corners for box in image.boxes] == [(x, y, x + width, y + height)] * 2


VALUES = st.recursive(
    st.sampled_from([None, True, 0, 3, -1.5, 1e308, 10**400, float("nan"), "", "3", "x"]),
    lambda inner: (
        st.lists(inner, max_size=6) | st.dictionaries(st.sampled_from(["counts", "size"]), inner)
    ),
    max_leaves=8,
)


@given(st.data(), VALUES)
def test_any_damage_gives_finite_boxes_or_a_cause(tmp_path, data, value):
    outline = {"category_id": 3, "segmentation": [[1, 1, 9, 1, 9, 9]], "attributes": {}}
    whole = json.loads(document({"a.png": [MINE, outline]}))
    holder = data.draw(st.sampled_from([whole, *(one for own in whole.values() for one in own)]))
    holder[data.draw(st.sampled_from(sorted(holder)))] = value
    try:
        images = read(tmp_path, json.dumps(whole)).images
    except FileError as error:
        assert error.cause
    else:
        assert np.isfinite([box.corners for image in images for box in image.boxes]).all()


def test_the_official_layout_with_clashing_ids_and_names(tmp_path):
    captions = {"a.png": [{"caption": "a mine"}]}
    files = blank("train2017/a.png train2017/b.png val2017/a.png test2017/c.png") | {
        "annotations/instances_train2017.json": document(
            {"a.png": [MINE], "b.png": [], "gone.png": [MINE]}
        ),
        "annotations/instances_val2017.json": document({"a.png": [WRECK]}),
        "annotations/person_keypoints_val2017.json": document({"a.png": []}),
        "annotations/captions_train2017.json": document(captions),
        "annotations/described.json": document(captions),
        "annotations/image_info_test2017.json": '{"images": [{"id": 1, "file_name": "c.png"}]}',
        "results.json": json.dumps([{"image_id": 0, **WRECK, "score": 0.9}]),
    }
    found, catalog = listed(write_files(tmp_path, files))
    train = {"train2017/a.png": ("mine",), "train2017/b.png": ()}
    assert found == train | {"val2017/a.png": ("wreck",)}
    unlisted, absent, redrawn = catalog.describe_left_out()
    assert unlisted == "Left out, not listed in the annotations (1): test2017/c.png"
    assert absent == "Left out, listed but not found (1): gone.png"
    assert "(train2017, val2017) do not decide the split" in redrawn
    assert listed(tmp_path / "annotations/instances_train2017.json")[0] == train
    with pytest.raises(UatrError, match="COCO results"):
        listed(tmp_path / "results.json")
    # The first release took the folders for classes, and its runs must see them so.
    assert listed(tmp_path, literal=True)[0]["val2017/a.png"] == ("val2017",)


def test_roboflows_parts_and_its_dummy_category(tmp_path):
    categories = [{"id": 0, "name": "mine"}, *CATEGORIES]
    files = blank("train/a.jpg valid/a.jpg valid/b.jpg") | {
        "train/_annotations.coco.json": document({"a.jpg": [MINE], "b.jpg": [MINE]}, categories),
        "valid/_annotations.coco.json": document({"a.jpg": [], "b.jpg": [WRECK]}, categories),
    }
    found, _ = listed(write_files(tmp_path, files))
    assert found == {"train/a.jpg": ("mine",), "valid/a.jpg": (), "valid/b.jpg": ("wreck",)}
    annotations = coco.read(tmp_path / "train/_annotations.coco.json")
    assert [annotations.category_id(name) for name in ("mine", "Wreck", "tire")] == [3, 7, None]


@pytest.mark.parametrize(
    "name",
    [
        "tile 1.png",
        "images/TILE 1.PNG",
        "C:\\Users\\kim\\survey\\tile 1.png",
        "../../label-studio/media/upload/2/8a3b2c1d-tile 1.png",
        "/data/local-files/?d=images%5Ctile%201.png",
        "https://example.org/tile%201.png?token=7",
    ],
)
def test_a_file_is_found_under_the_names_that_tools_give_it(tmp_path, name):
    files = [Path("images/tile 1.png"), Path("previews/tile 1.png"), Path("images/tile 11.png")]
    matched = coco.match_files(read(tmp_path, document({name: [MINE]})), files)
    assert {file: image.id for file, image in matched.items()} == {files[0]: 0}


def test_a_namesake_in_another_folder_does_not_get_the_boxes(tmp_path):
    annotations = read(tmp_path, document({"dive1/a.png": [MINE], "b.png": [MINE]}))
    files = map(Path, ["dive1/b.png", "dive2/a.png", "dive2/b.png"])
    assert coco.match_files(annotations, files) == {}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_other_encodings_and_mixed_ids(tmp_path, encoding):
    whole = json.loads(document({"ñ.png": [{**MINE, "category_id": "3", "image_id": 0.0}]}))
    whole["images"][0] |= {"id": "0", "width": "80"}
    (tmp_path / "a.json").write_text(json.dumps(whole, ensure_ascii=False), encoding)
    assert listed(write_files(tmp_path, blank("ñ.png")))[0] == {"ñ.png": ("mine",)}
    assert coco.read(tmp_path / "a.json").images[0].id == "0"


def test_crowds_outlines_and_exif_turns_reach_the_scenes_and_crops(tmp_path):
    pixels, exif = texture(0) // 2, Image.Exif()
    pixels[20:40, 10:50], exif[274] = 255, 6
    write_image(tmp_path / "a.png", pixels, exif=exif)
    write_image(tmp_path / "b.png", texture(1))
    others = [
        {"category_id": 7, "bbox": [], "segmentation": [[-6, 5, 30, 9, 8, 20], [40, 30, 41, 31]]},
        {**WRECK, "attributes": {"rotation": 90}},
        {**WRECK, "iscrowd": 1},
        {**MINE, "ignore": True},
        {**MINE, "bbox": [5, 5, 9, 0]},
    ]
    write_files(tmp_path, {"a.json": document({"a.png": [MINE], "b.png": others})})
    assert load(tmp_path).read([0]).min() == 1
    scenes = load(tmp_path, scenes=True)
    assert scenes.examples["boxes"][1] == [[0, 5, 41, 31], [20, 10, 40, 50]]
    assert scenes.examples["difficult"][1] == [[10, 20, 50, 40]] * 2
    assert "Left out, boxes without area (1): b.png" in scenes.summary
    assert len(load(tmp_path, scenes=True, ignore="wreck").examples["difficult"][1]) == 1


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.json": document({"a.png": [MINE]})[:70]}, r"a\.json: not well-formed JSON"),
        ({"a.json": document({"a.png": [MINE]}, size=(160, 120))}, "drawn on 160x120"),
        ({"a.json": document({"a.png": [{**MINE, "bbox": [30, 9, 70, 40]}]})}, "reaches outside"),
        ({"a.json": document({"a.png": [{**MINE, "bbox": [0.1] * 4}]})}, "shares of the image"),
        ({"a.json": document({"a.png": [{**MINE, "bbox": [1, 2]}]})}, "annotation 0 has neither"),
        ({"a.json": document({"a.png": [MINE]}, categories=[])}, "category_id 3 is not among"),
        ({"a.json": document({"b.png": [MINE]})}, r"listed but not found \(1\): b\.png"),
        ({"a.json": document({"a.png": [MINE]}), "b.json": document({"a.png": []})}, "twice"),
        ({"a.json": document({"b.png": [MINE]})} | blank("x/b.png y/b.png"), "could be y/b.png"),
        (
            {"a.json": document({"a.png": [], "b.png": []}).replace('"id": 1', '"id": 0')},
            "have one id",
        ),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, files, message):
    write_image(tmp_path / "a.png", texture(0))
    with pytest.raises(UatrError, match=message):
        load(write_files(tmp_path, files))
