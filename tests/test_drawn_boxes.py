from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from uatr_jax.io import images, rasters
from uatr_jax.reporting.boxes import draw_boxes

SEABED, LIME = 100, (0, 255, 0)


@pytest.fixture
def draw(tmp_path):
    def draw(shape, boxes, caption="aircraft 0.93"):
        picture = images.picture_of_array(np.full(shape, SEABED, np.uint8), Path())
        draw_boxes(tmp_path / "a.png", picture, np.array(boxes, float), [caption] * len(boxes))
        return np.asarray(Image.open(tmp_path / "a.png"))

    return draw


def crowd():
    corners = np.random.default_rng(0).integers(0, 280, (40, 2)) + 0.5
    return np.hstack([corners, corners + np.array([19, 14])])


def test_nothing_is_drawn_inside_a_box_even_in_a_crowd(draw):
    drawn = draw((300, 300), crowd())
    for left, top, right, bottom in map(images.whole_pixels, crowd()):
        assert (drawn[top:bottom, left:right] == SEABED).all()
        around = drawn[max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1]
        assert (around == LIME).all(-1).any()


@pytest.mark.parametrize("shape", [(200, 200), (120, 9000), (5000, 900)])
@pytest.mark.parametrize("corner", [0, 1])
def test_a_caption_is_whole_small_and_near_its_box_on_any_image(draw, shape, corner):
    def caption_of(left, top):
        box = [left, top, left + 8, top + 8]
        drawn = draw(shape, [box])
        assert drawn.shape[:2] == shape
        marked = drawn[..., 0] != SEABED
        marked[max(top - 3, 0) : top + 11, max(left - 3, 0) : left + 11] = False
        [(rows, columns)] = ndimage.find_objects(marked.astype(np.uint8))
        assert abs(rows.start - top) < 30 and abs(columns.start - left) < 130
        return rows.stop - rows.start, columns.stop - columns.start

    height, width = caption_of(corner * (shape[1] - 8), corner * (shape[0] - 8))
    assert 8 <= height <= 24
    assert width == pytest.approx(caption_of(60, 60)[1], abs=1)


def test_a_box_within_another_shows_and_its_caption_goes_under_the_image(draw):
    drawn = draw((300, 300), [[0, 0, 300, 300], [140, 140, 150, 150]])
    assert (drawn[139, 140:150] == LIME).all()
    marked = (drawn[:300] != SEABED).any(-1)
    assert not marked[140:150, 140:150].any()
    assert marked.sum() == marked[138:152, 138:152].sum()
    assert (drawn[302:, :, 1] > 128).sum() > 100


def test_strips_leave_no_seams(draw, monkeypatch):
    whole = draw((300, 300), crowd())
    monkeypatch.setattr(rasters, "STRIP_PIXELS", 7 * 300)
    np.testing.assert_array_equal(draw((300, 300), crowd()), whole)


def test_an_image_without_boxes_is_left_as_it_is(draw):
    np.testing.assert_array_equal(draw((40, 50), np.empty((0, 4))), np.full((40, 50, 3), SEABED))


def test_a_classifier_names_the_image_in_its_corner(draw, monkeypatch):
    expected = Image.new("RGB", (500, 90), (SEABED,) * 3)
    pen, font = ImageDraw.Draw(expected), ImageFont.load_default(19)
    pen.rectangle((0, 0, 499, 89), outline="lime", width=2)
    pen.text((4, 2), "ship 0.93", "lime", font, stroke_width=1, stroke_fill="black")
    monkeypatch.setattr(rasters, "STRIP_PIXELS", 7 * 500)
    np.testing.assert_array_equal(draw((90, 500), [[]], "ship 0.93"), expected)
