import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from tests.support import texture, write_image
from uatr_jax.errors import FileError
from uatr_jax.io import images

GREY = texture(0)


def read(path, size=GREY.shape, **options):
    return images.to_unit(images.read_image(path).levels(size, **options))


def rotated():
    exif = Image.Exif()
    exif[274] = 6
    return np.rot90(GREY), {"exif": exif}


@pytest.mark.parametrize(
    ("name", "pixels", "options"),
    [
        ("grey.png", GREY, {}),
        ("rgb.BMP", np.dstack([GREY] * 3), {}),
        ("rgba.png", np.dstack([GREY] * 3 + [np.full_like(GREY, 255)]), {}),
        ("palette.png", Image.fromarray(GREY).convert("P"), {}),
        ("deep.png", GREY.astype(np.uint16) * 257, {}),
        ("deep.tif", GREY.astype(np.uint16) * 257, {"compression": "tiff_lzw"}),
        ("big-endian.tif", (GREY.astype(np.uint16) * 257).astype(">u2"), {}),
        ("unit.tiff", GREY / np.float32(255), {}),
        ("decibels.tiff", GREY / np.float32(4) - 90, {}),
        ("turned.png", *rotated()),
        ("turned.tif", *rotated()),
    ],
)
def test_every_way_of_saving_a_picture_reads_the_same(tmp_path, name, pixels, options):
    actual = read(write_image(tmp_path / name, pixels, **options))
    np.testing.assert_allclose(actual, np.dstack([GREY / 255] * 3), atol=1e-4)


@pytest.mark.parametrize("stray", [1.01, 300, -0.01, -9999, 3.4e38, -3.4e38, np.nan, -np.inf])
@pytest.mark.parametrize("scale", [1, 255, 65_535])
def test_one_stray_pixel_does_not_change_the_others(tmp_path, scale, stray):
    values = GREY / np.float32(255) * scale
    values[0, 0] = stray * scale if abs(stray) < 1000 else stray
    actual = read(write_image(tmp_path / "a.tif", values))[..., 0]
    np.testing.assert_allclose(actual.ravel()[1:], GREY.ravel()[1:] / 255, atol=1e-4)


@pytest.mark.parametrize(
    ("clean", "fill", "options"),
    [
        (GREY / np.float32(255), -9999, {}),
        (GREY / np.float32(255), -1, {}),
        (GREY / np.float32(4) - 90, -9999, {}),
        (GREY / np.float32(4) - 90, np.nan, {}),
        (GREY / np.float32(4) - 90, 0, {"tiffinfo": {42113: "0"}}),
        (GREY.astype(np.int32) * 100, -32_768, {}),
    ],
)
def test_a_wide_margin_without_data_is_black_and_changes_nothing_else(
    tmp_path, clean, fill, options
):
    mosaic = np.hstack([clean, np.full_like(clean, fill), np.full_like(clean, fill)])
    actual = read(write_image(tmp_path / "a.tif", mosaic, **options), mosaic.shape)
    np.testing.assert_array_equal(actual[:, :80], read(write_image(tmp_path / "b.tif", clean)))
    assert not actual[:, 80:].any()


def test_a_small_target_on_a_blank_float_image_is_not_taken_for_stray(tmp_path):
    values = np.zeros(GREY.shape, np.float32)
    values[5, 5:8] = 100, 150, 200
    actual = read(write_image(tmp_path / "a.tif", values))[..., 0]
    np.testing.assert_allclose(actual, values / 255, atol=1e-4)


def test_a_literal_reading_lets_every_pixel_count(tmp_path):
    values = GREY / np.float32(255)
    values[0, 0] = 1.01
    picture = images.read_image(write_image(tmp_path / "a.tif", values), literal=True)
    np.testing.assert_array_equal(picture.pixels, values)  # On a scale of 255.


def test_dim_16_bit_data_keep_their_levels(tmp_path):
    actual = read(write_image(tmp_path / "a.png", GREY.astype(np.uint16)))
    np.testing.assert_allclose(actual[..., 0] * 65_535, GREY, atol=0.01)


def test_what_is_transparent_is_black(tmp_path):
    pixels = np.dstack([GREY] * 3 + [np.where(GREY > 128, 255, 0).astype(np.uint8)])
    actual = read(write_image(tmp_path / "a.png", pixels))[..., 0]
    np.testing.assert_allclose(actual, np.where(GREY > 128, GREY, 0) / 255, atol=1e-4)


def test_a_box_is_cut_out_and_can_keep_its_shape(tmp_path):
    path, inside = write_image(tmp_path / "a.png", GREY), GREY[10:20, 30:50] / 255
    framed = read(path, (20, 20), box=(30, 10, 50, 20), keep_aspect=True)[..., 0]
    np.testing.assert_allclose(framed[5:15], inside, atol=1e-4)
    np.testing.assert_allclose(framed[:5], inside.mean(), atol=1e-4)
    assert read(write_image(tmp_path / "b.png", GREY[:1]), (16, 16), keep_aspect=True).shape == (
        16,
        16,
        3,
    )


def claiming(side):
    def edit(png):
        header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
        return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]

    return edit


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda png: b"", "empty"),
        (lambda png: png[: len(png) // 2], "truncated"),
        (lambda png: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (lambda png: b"%!PS-Adobe-3.0 EPSF-3.0\n", "not an image"),
        (claiming(9_000), "Not enough image data"),
        (claiming(60_000), "megapixels"),
    ],
)
def test_a_bad_image_is_named_with_its_cause(tmp_path, spoil, cause):
    path = write_image(tmp_path / "bad.png", GREY)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(FileError, match=rf"bad\.png: .*{cause}"):
        images.read_image(path)
