"""Labels such as `tug;ferry`, from a table or a folder's name to a split."""

import numpy as np
import pytest

from tests.support import RATE, texture, write_image, write_noise
from tfds_builders import Folder, ImageFolder
from uatr_jax import UatrError
from uatr_jax.config import DataSettings
from uatr_jax.data import loading, splits, stored

FOLDERS = ["ferry", "tug", "Tug; seal", "tug;Ferry"]


def load(path, **settings):
    data = DataSettings(name="folder", path=path, clip_s=0.5, **settings)
    return loading.load_checked(data, "audio", sample_rate=RATE)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("mixtures")
    names = [f"{folder}/{number}.wav" for folder in FOLDERS for number in range(5)]
    for name in names:
        write_noise(root / name, 1)
    rows = [f'"{name}","{name.split("/")[0]}"' for name in names]
    (root / "list.csv").write_text("\n".join(["path,label", *rows]))
    return root


@pytest.mark.parametrize("name", ["", "list.csv"])
def test_several_names_make_a_multi_label_dataset(root, name):
    data = load(root / name)
    counts = dict(zip(map(str.lower, data.classes), data.labels.sum(0), strict=True))
    assert (data.multi_label, counts) == (True, {"ferry": 20, "seal": 10, "tug": 30})
    assert "seal: 5 recordings, 10 clips, 0.00 hours" in data.summary
    assert any(line.startswith("Multi-label: 20 of 40 clips") for line in data.summary)
    builder = Folder(path=root / name, clip_s=0.5, sample_rate=RATE)
    stored_labels = [list(clip["label"]) for clip in builder.as_data_source("clips")]
    assert stored_labels == [list(np.flatnonzero(row)) for row in data.labels]


def test_keys_act_on_single_names(root):
    table = root / "list.csv"
    merged = load(table, rename={"tug": "ship", "ferry": "ship"})
    assert set(merged.examples["label"]) == {"ship", "seal;ship"}
    single = load(table, rename={"seal": "tug"}, multi_label=False)
    assert (single.multi_label, len(single)) == (False, 30)
    assert load(table, ignore="tug").examples["label"].value_counts().to_dict() == {
        "ferry": 20,
        "seal": 10,
    }
    assert load(table, ignore="tug", multi_label=True).labels.shape == (30, 2)
    assert len(load(table, literal=True).classes) == 4
    with pytest.raises(UatrError, match=r"data\.ignore"):
        load(table, ignore="ferry;tug")


def test_each_class_reaches_each_set_and_survives_thinning(root):
    data = load(root / "list.csv")
    split = splits.make(data, DataSettings())
    assert all(data.labels[split.rows(part)].any(0).all() for part in set(split.table["part"]))
    rows = split.table.astype(str).to_dict("records")
    assert stored.restore_split(data, DataSettings(), rows).fingerprint == split.fingerprint
    few, more = (splits.make(data, DataSettings(train_per_class=n)).rows("train") for n in (2, 4))
    assert set(few) < set(more) and len(few) <= 6
    assert data.labels[few].sum(0).min() >= 2
    half = splits.make(data, DataSettings(train_share=0.5)).rows("train")
    assert (2 * data.labels[half].sum(0) == data.labels[split.rows("train")].sum(0)).all()


def test_images_may_have_several_labels_too(tmp_path):
    for number, folder in enumerate(["rock", "wreck", "wreck;rock"]):
        write_image(tmp_path / folder / "a.png", texture(number))
    for choice, expected in ("auto", [[1, 0], [0, 1], [1, 1]]), (False, [0, 1]):
        settings = DataSettings(name="folder", path=tmp_path, multi_label=choice)
        assert loading.load(settings, "image", image_size=(16, 16)).labels.tolist() == expected
    (table := tmp_path / "list.csv").write_text("path,Seen\nrock/a.png,rock;weed\n")
    assert ImageFolder(path=table, label_column="seen").classes == ["rock", "weed"]
