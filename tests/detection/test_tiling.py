"""Images of any size: the scale, the tiles, the seams, and the merging of boxes."""

import dataclasses
import gc
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from tests.detection.stand_ins import SIDE, BrightPatches, scale_of, searcher_of
from uatr_jax.detection import scale as scales
from uatr_jax.detection.boxes import share_inside, sides
from uatr_jax.detection.seams import find_seams
from uatr_jax.duplicates import flips, looks
from uatr_jax.io.images import picture_of_array

INPUT = np.array([224.0, 224.0])


def picture(pixels):
    return picture_of_array(pixels, "a")


def seabed_with(size, boxes, seed=0):
    pixels = np.random.default_rng(seed).integers(100, 140, size[::-1], np.uint8)
    for left, top, right, bottom in boxes:
        pixels[top:bottom, left:right] = 255
    return picture(pixels)


def search(searcher, image):
    [searched] = searcher([image])
    return searched


def assert_same_boxes(found, expected, atol):
    assert len(found) == len(expected)
    assert all(np.abs(found - box).max(1).min() <= atol for box in expected)


@given(
    st.tuples(st.integers(1, 1500), st.integers(1, 1500)),
    st.floats(0.25, 0.67),
    st.tuples(st.floats(0, 1), st.floats(0, 1)),
)
def test_some_tile_shows_whole_and_answers_for_any_target_within_the_overlap(size, overlap, place):
    windows = scales.Windows.tiles(size, np.full(2, 100.0), overlap)
    side = np.minimum(100 * overlap - 2, size)
    target = np.hstack([corner := (size - side) * place, corner + side])
    answering = [n for n in range(len(windows.boxes)) if windows.answers_for(n, target[None])[0]]
    assert share_inside(target, windows.boxes[answering]).max() == pytest.approx(1)
    assert (sides(windows.boxes) >= 80).all() and (sides(windows.boxes) <= 125).all()


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from([(400, 300), (64, 1280), (900, 30)]))
def test_each_target_of_a_swath_is_found_once_wherever_the_tiles_meet(seed, size):
    rng, targets = np.random.default_rng(seed), []
    for left in range(0, size[0] - 29, 50):
        for top in range(0, size[1] - 29, 50):
            corner = np.array([left, top]) + rng.integers(0, 15, 2)
            targets.append([*corner, *(corner + rng.integers(5, 16, 2))])
    found, _ = search(searcher_of(BrightPatches()), seabed_with(size, targets))
    assert_same_boxes(found.boxes, targets, atol=1.5)


@pytest.mark.parametrize("target", [(30, 100, 260, 115), (100, 20, 112, 190), (50, 50, 140, 130)])
def test_a_target_that_is_longer_than_a_tile_comes_out_as_one_box(target):
    found, _ = search(searcher_of(BrightPatches()), seabed_with((300, 220), [target]))
    assert_same_boxes(found.boxes, [target], atol=1)


def test_a_given_tile_sets_the_scale_and_whole_sets_none():
    targets = [(40, 40, 100, 90), (300, 250, 350, 330)]
    image, detector = seabed_with((512, 512), targets), BrightPatches()
    found, flags = search(searcher_of(detector, tile=256), image)
    assert_same_boxes(found.boxes, targets, atol=4)
    assert (detector.scenes_seen, flags) == (9, [])
    _, [flag] = search(searcher_of(detector, tile="whole"), image)
    assert detector.scenes_seen == 10
    assert "searched whole" in flag


def test_an_unusual_size_is_flagged_and_a_usual_one_is_not():
    images = [seabed_with(size, []) for size in ((70, 60), (640, 64), (20, 20))]
    usual, [large], [small] = (flags for _, flags in searcher_of(BrightPatches())(images))
    assert usual == []
    assert "tiles of 64x64" in large and "--tile" in large
    assert "less than half" in small


def test_a_mosaics_blank_margin_is_not_searched():
    pixels, detector = np.zeros((64, 1984), np.uint8), BrightPatches()
    assert "blank" in search(searcher_of(detector), picture(pixels)).flags
    pixels[20:30, 70:80] = 255
    found, flags = search(searcher_of(detector), picture(pixels))
    assert (len(found.boxes), detector.scenes_seen, "blank" in flags) == (1, 1, False)


def test_a_long_list_of_images_is_not_held_in_memory():
    alive = weakref.WeakValueDictionary()

    def images():
        for number in range(150):
            alive[number] = image = seabed_with((SIDE, SIDE), [])
            yield image

    gc.collect()
    assert max(len(alive) for _ in searcher_of(BrightPatches())(images())) < 40


def test_seams_are_found_where_scenes_were_joined_and_not_in_one_seabed():
    def seabed(seed, shape):
        smooth = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.5)
        return (120 + 150 * smooth).clip(0, 255).astype(np.uint8)

    mosaic = np.block([[seabed(3 * r + c, (300, 270)) for c in range(3)] for r in range(2)])
    tile = np.array([256.0, 256.0])
    assert find_seams(picture(mosaic), tile) == ([270, 540], [300])
    assert find_seams(picture(seabed(0, (600, 810))), tile) == ([], [])

    assert len(searcher_of(BrightPatches(), scale_of(256)).windows(picture(mosaic)).boxes) == 6


def box_of(side):
    return np.array([[10.0, 10, 10 + side, 10 + side]])


def test_scenes_set_the_scale_even_beside_a_few_swaths():
    sizes = np.array([(500, 400)] * 8 + [(1800, 1400), (500, 20_000)], float)
    scale = scales.fit(sizes, [box_of(100)] * 8 + [box_of(900), box_of(100)], INPUT, "auto")
    assert (scale.tile.tolist(), scale.largest.tolist()) == ([500, 400], [2100, 2700])
    assert scale.may_be_one_scene((2500, 1800)) and not scale.may_be_one_scene((500, 20_000))


def test_an_image_as_large_as_a_rare_scene_is_whole_only_with_a_target_and_without_seams():
    scale = dataclasses.replace(scale_of(), largest=np.array([300.0, 300.0]))

    def count_windows(pixels):
        return len(searcher_of(BrightPatches(), scale).windows(picture(pixels)).boxes)

    pixels = np.random.default_rng(0).integers(100, 110, (256, 256), np.uint8)
    assert count_windows(pixels) == 25
    pixels[100:140, 100:130] = 255
    assert count_windows(pixels) == 1
    gains = np.kron(np.indices((4, 4)).sum(0) % 2, np.full((64, 64), 40))
    assert count_windows(np.uint8(pixels - gains)) == 16


@pytest.mark.parametrize(("target", "tile"), [(20, 224), (96, 672)])
def test_swaths_alone_are_tiled_so_that_targets_are_clear_but_never_enlarged(target, tile):
    sizes = np.full((5, 2), 6000.0)
    assert scales.fit(sizes, [box_of(target)] * 5, INPUT, "auto").tile.tolist() == [tile, tile]
    assert scales.fit(sizes, [box_of(target)] * 5, INPUT, 300).tile.tolist() == [300, 300]


def test_swaths_that_share_only_their_nadir_are_no_copies_but_a_smaller_one_is():
    nadir = 1 - 0.9 * np.exp(-(np.linspace(-8, 8, 200) ** 2))
    noise = np.random.default_rng(0).normal(size=(3, 1000, 200))
    swaths = [np.uint8(nadir * (120 + 300 * ndimage.gaussian_filter(one, 6))) for one in noise]
    swaths.append(swaths[0][::-2, ::2].copy())
    taken = looks.decode([looks.take(picture(one)) for one in swaths])
    assert flips.alike_pairs(taken.signatures)[:, :2].tolist() == [[3, 0]]


def test_the_borders_of_enlarged_pixels_are_no_seams():
    coarse = np.random.default_rng(0).integers(0, 255, (50, 50), np.uint8)
    enlarged = picture(coarse.repeat(12, 0).repeat(12, 1))
    assert find_seams(enlarged, np.array([256.0, 256.0])) == ([], [])
