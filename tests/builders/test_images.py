import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import colormaps
from PIL import Image, ImageOps

from tests.builders.image_sets import load
from tests.support import texture, write_image, write_voc
from tfds_builders import ImageFolder, yolo
from uatr_jax import UatrError
from uatr_jax.config import DataSettings
from uatr_jax.data import loading, splits
from uatr_jax.duplicates import copies, flips, turns
from uatr_jax.errors import FileError

BOX = (10, 20, 50, 40)
VOC_BOX = (11, 21, 50, 40)  # The same pixels, counted from 1.


def test_voc_and_yolo_give_the_same_crops_and_scenes(tmp_path):
    for number, label in enumerate(("no", "wreck")):
        write_image(tmp_path / f"voc/JPEGImages/{number}.PNG", texture(number))
        write_voc(tmp_path / f"voc/Annotations/{number}.xml", [(label, *VOC_BOX)], (80, 60))
        # One stem in two folders, as YOLO's layout allows.
        write_image(tmp_path / f"yolo/images/{label}/a.png", texture(number))
        (folder := tmp_path / "yolo/labels" / label).mkdir(parents=True)
        (folder / "a.txt").write_bytes(f"\ufeff{number} 0.375 0.5 0.5 0.333333\r\n\r\n".encode())
    (tmp_path / "yolo/data.yaml").write_text("names: [no, wreck]\n")
    for layout in ("voc", "yolo"):
        crops = load(tmp_path / layout)
        assert list(crops.examples["label"]) == ["no", "wreck"]
        np.testing.assert_allclose(
            crops.read([1])[0, ..., 0], texture(1)[20:40, 10:50] / 255, atol=1e-4
        )
        np.testing.assert_allclose(
            load(tmp_path / layout, True).examples["boxes"][0], [BOX], atol=0.01
        )
    builder = ImageFolder(path=tmp_path / "voc", scenes=True, image_size=(20, 40))
    objects = builder.as_data_source("scenes")[1]["objects"]
    np.testing.assert_allclose(objects["bbox"], [[20 / 60, 10 / 80, 40 / 60, 50 / 80]], atol=1e-6)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_drawn_before_the_exif_rotation_follow_their_target(tmp_path, orientation):
    pixels, exif = texture(0) // 2, Image.Exif()
    pixels[20:40, 10:50], exif[274] = 255, orientation
    write_image(tmp_path / "a.png", pixels, exif=exif)
    write_voc(tmp_path / "a.xml", [("wreck", *VOC_BOX)], (80, 60))
    assert load(tmp_path).read([0]).min() == 1


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda p: write_voc(p, [("a", 10, 20, 95, 40)]), r"bad\.png: box 1 .* outside the 80x60"),
        (lambda p: write_voc(p, [("a", 50, 20, 10, 40)]), r"bad\.png: box 1 .* no area"),
        (lambda p: write_voc(p, [("a", *BOX)], (160, 120)), r"bad\.png: .*drawn on 160x120"),
        (lambda p: write_voc(p, [("a", 1, "nan", 5, 6)]), r"bad\.xml: <ymin> of object 1"),
        (lambda p: p.write_text("<annotation><object>"), r"bad\.xml: not well-formed"),
        (
            lambda p: p.with_suffix(".txt").write_text("0 0.5 0.5"),
            r"bad\.txt: line 1 is not YOLO's",
        ),
    ],
)
def test_a_bad_annotation_is_named_with_its_cause_and_can_be_skipped(tmp_path, write, message):
    for seed, name in enumerate(("good", "bad")):
        write_image(tmp_path / f"{name}.png", texture(seed))
    write_voc(tmp_path / "good.xml", [("a", 0, 0, 81, 60)])  # Counted from 1.
    write(tmp_path / "bad.xml")
    with pytest.raises(UatrError, match=message):
        load(tmp_path)
    assert list(load(tmp_path, skip_unreadable=True).examples["source"]) == ["good.png"]


@given(
    st.lists(st.sampled_from(["0", "1.5", "-2", "0,5", "1e999", "x", " ", "\n", "\t"]), max_size=16)
)
def test_any_yolo_text_gives_finite_boxes_or_a_cause(tmp_path, pieces):
    (path := tmp_path / "a.txt").write_text(" ".join(pieces))
    try:
        read = yolo.read_yolo(path, {0: "wreck"})
    except FileError as error:
        assert "line" in error.cause
    else:
        assert np.isfinite(read.boxes).all()
        assert set(read.labels) <= {"wreck"}


def test_rescaled_flipped_recoloured_and_reframed_copies_share_a_group(tmp_path):
    original = Image.fromarray(texture(0, (120, 160)))
    same = {
        "small.jpg": original.resize((70, 64)),
        "turned.png": original.transpose(Image.Transpose.TRANSVERSE),
        "flipped.png": ImageOps.invert(ImageOps.mirror(original)),
        "copper.jpg": Image.fromarray(
            colormaps["copper"](np.asarray(original), bytes=True)[..., :3]
        ),
    }
    for name, image in same.items():
        write_image(tmp_path / name, image)
        write_voc((tmp_path / name).with_suffix(".xml"), [("a", 0, 0, *image.size)])
    for seed in range(1, 8):
        scene = Image.fromarray(texture(seed, (200, 300)))
        if seed == 1:
            scene.paste(original, (100, 50))
        write_image(tmp_path / f"{seed}.png", scene)
        write_voc(tmp_path / f"{seed}.xml", [("a", 100, 50, 260, 170)])
    groups = load(tmp_path).examples.groupby("group")["source"].agg(set)
    assert {*same, "1.png"} in list(groups)
    assert len(groups) == 7


def test_a_fixed_sensors_frames_stay_splittable_while_their_copies_stay_together():
    background, frames = texture(0, (96, 96)).astype(np.float32), []
    for seed in range(1, 301):
        top, left = np.random.default_rng(seed).integers(0, 66, 2)
        frames.append(background.copy())
        frames[-1][top : top + 30, left : left + 30] = np.kron(
            texture(seed, (10, 10)), np.ones((3, 3))
        )
    pictures = [Image.fromarray(frame) for frame in frames]
    pictures += [ImageOps.mirror(picture).resize((70, 80)) for picture in pictures[:40]]
    signatures = np.stack([flips.signature(picture) for picture in pictures])
    rings = np.stack([turns.signature(picture) for picture in pictures])
    groups = copies.group_copies(signatures, np.arange(340), np.full(340, 340), rings).groups
    np.testing.assert_array_equal(groups[300:], groups[:40])
    assert np.bincount(groups).max() <= 34


def test_sets_merge_by_class_name_and_share_their_copies(tmp_path):
    write_image(tmp_path / "a/Drink carton/1.png", texture(1))
    write_image(tmp_path / "a/human/2.png", texture(2))
    write_image(tmp_path / "b/watertank-cropped/drink-carton/1.png", texture(1)[::-1])
    paths = f"{tmp_path / 'a'}:{tmp_path / 'b'}"
    table = load(paths, name="folder+marine_debris", rename={"human": "person"}).examples
    assert list(table["label"]) == ["Drink carton", "person", "Drink carton"]
    assert table["group"][0] == table["group"][2] != table["group"][1]


def test_crops_and_scenes_are_split_alike_and_empty_scenes_are_shared_out(tmp_path):
    for seed in range(30):
        write_image(tmp_path / f"{seed}.png", texture(seed))
        boxes = [("ab"[seed % 2], 0, 0, 60, 50), ("a", 20, 10, 80, 60)][: seed % 3]
        write_voc(tmp_path / f"{seed}.xml", boxes)
    data = DataSettings(folds=3, fold=1)
    crops, scenes = (splits.make(load(tmp_path, whole), data).table for whole in (False, True))
    assert list(crops["part"]) == list(scenes.set_index("source")["part"][crops["source"]])
    assert scenes["part"][scenes["label"] == ""].nunique() == 3


def test_the_wrong_kind_of_config_is_told_which_to_use(tmp_path):
    write_image(tmp_path / "a/1.png", texture(1))
    for name in ("folder", "sctd"):
        with pytest.raises(UatrError, match="configs/sonar_mobilevit"):
            loading.load(DataSettings(name=name, path=tmp_path), "audio")
    with pytest.raises(UatrError, match="needs boxes"):
        load(tmp_path, scenes=True)
