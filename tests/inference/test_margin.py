"""`frontend.margin`, from the files to the boxes that a finished classifier names."""

import numpy as np
import pytest

import uatr_jax
from tests.support import sonar_config, texture, write_image, write_voc
from uatr_jax import frontends
from uatr_jax.config import DataSettings
from uatr_jax.data import loading
from uatr_jax.reporting import run_report


def crops(path, **options):
    reading = frontends.build("image", image_size=(24, 48), **options).reading
    return loading.load(DataSettings(name="folder", path=str(path)), "image", **reading)


@pytest.mark.parametrize(
    ("voc_box", "rows", "columns"),
    [
        ((21, 21, 52, 36), slice(16, 40), slice(12, 60)),
        ((4, 3, 39, 20), slice(0, 25), slice(0, 48)),
    ],
    ids=["inside", "in a corner"],
)
def test_a_crop_takes_in_its_surroundings_as_far_as_the_image_goes(
    tmp_path, voc_box, rows, columns
):
    write_image(tmp_path / "boxed/a.png", texture(0))
    write_voc(tmp_path / "boxed/a.xml", [("wreck", *voc_box)])
    write_image(tmp_path / "cut/wreck/a.png", texture(0)[rows, columns])
    wide, tight = crops(tmp_path / "boxed", margin=0.25), crops(tmp_path / "boxed")
    assert wide.fingerprint != tight.fingerprint
    for margin in (0, 0.25):  # An image without a box has no surroundings.
        np.testing.assert_array_equal(
            wide.read([0]), crops(tmp_path / "cut", margin=margin).read([0])
        )


def test_a_classifier_names_a_box_as_it_did_in_its_test(tmp_path, monkeypatch):
    monkeypatch.setattr(run_report, "render", lambda *_: "")
    config = sonar_config("sonar_mobilevit")
    config.frontend.margin, config.train.epochs = 0.25, 2
    uatr_jax.train_and_evaluate(config, tmp_path)
    model = uatr_jax.load(tmp_path)
    scenes = loading.load(DataSettings(**config.data.to_dict()), "image", image_size=(24, 24))
    for row in model.run.predictions("test")[:3]:
        box = scenes.files["boxes"][row["source"]][int(float(row["start_s"]))]
        crop = model.predictor.crop(scenes.read_picture(row["source"]), box)
        expected = [float(row[f"p_{name}"]) for name in model.classes]
        np.testing.assert_allclose(model.predictor.scorer([crop]).scores[0], expected, atol=1e-5)
