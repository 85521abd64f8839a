"""Images that are read by regions. The limits are lowered, so that small files take that path."""

import errno
import hashlib
import io
import logging
import os
import struct
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.support import write_image, write_voc
from uatr_jax.config import DataSettings
from uatr_jax.data import loading
from uatr_jax.duplicates import flips, looks
from uatr_jax.errors import FileError, UatrError
from uatr_jax.io import files, images, rasters

RANDOM = np.random.default_rng(0)
RGBA = RANDOM.integers(0, 256, (70, 300, 4), np.uint8)
RGBA[:, :40, 3] = 0
GREY, RGB = RGBA[..., 0], RGBA[..., :3]
DEEP = RANDOM.integers(0, 65_536, RGBA.shape, np.uint16)
# The top of the image is darker, so a range that was chosen for each strip would show.
DECIBELS = (RANDOM.normal(-60, 3, GREY.shape) + np.arange(70)[:, None] / 2).astype(np.float32)
DECIBELS[:, :40], DECIBELS[5, 100], DECIBELS[6, 100] = -9999, np.nan, 500
CROPS = [((16, 24),), ((32, 32), (-5, 10.5, 280, 90), True), ((20, 20), (250, 20, 270, 40))]


def lower_limits(monkeypatch):
    monkeypatch.setattr(rasters, "STRIP_PIXELS", 2000)
    monkeypatch.setattr(rasters, "MOST_IN_MEMORY", 5000)
    monkeypatch.setattr(images, "MOST_DECODED_WHOLE", 5000)


def turned(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return {"exif": exif}


def assert_reads_the_same_by_regions(monkeypatch, read):
    expected = read()
    levels = [expected.levels(*crop).astype(int) for crop in CROPS]
    whole = f"{expected.size}".encode() + expected.pixels.tobytes()
    lower_limits(monkeypatch)
    actual = read()
    assert isinstance(actual.pixels, rasters.View)
    assert (actual.size, actual.orientation) == (expected.size, expected.orientation)
    assert actual.digest == hashlib.sha256(whole).hexdigest()[:32]
    with ThreadPoolExecutor(3) as pool:
        for own, other in zip(pool.map(lambda c: actual.levels(*c), CROPS), levels, strict=True):
            np.testing.assert_allclose(own, other, atol=1, rtol=0)  # Of 65,535.


@pytest.mark.parametrize(
    ("name", "pixels", "options"),
    [
        ("grey.jpg", GREY, {}),
        ("colour.jpg", RGB, {}),
        ("turned[6].jpg", RGB, turned(6)),
        *((f"turned.{('png', 'tif')[turn % 2]}", RGB, turned(turn)) for turn in range(2, 9)),
        ("grey-as-colour.png", np.dstack([GREY] * 3), {}),
        ("colour-at-the-end.png", np.vstack([np.dstack([GREY] * 3), RGB[:1]]), {}),
        ("margin.png", RGBA, {}),
        ("margin.tif", RGBA, {"compression": "tiff_lzw"}),
        ("grey-and-alpha.png", RGBA[..., 2:], {}),
        ("palette.png", Image.fromarray(RGB).quantize(9), {"transparency": 3}),
        ("palette.tif", Image.fromarray(RGB).quantize(200), {}),
        ("keyed.png", GREY, {"transparency": 200}),
        ("deep.png", DEEP[..., 0], {}),
        ("decibels.tif", DECIBELS, {}),
        ("no-data.tif", np.where(DECIBELS == -9999, 0, DECIBELS), {"tiffinfo": {42113: "0"}}),
    ],
)
def test_libvips_gives_the_pixels_that_pillow_does(tmp_path, monkeypatch, name, pixels, options):
    path = write_image(tmp_path / name, pixels, **options)
    assert_reads_the_same_by_regions(monkeypatch, lambda: images.read_image(path))


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (DECIBELS, {"tile": (32, 32), "compression": "zlib"}),
        (DEEP, {"bigtiff": True}),
        (DEEP[..., 0].astype(np.int16), {"byteorder": ">"}),
        (np.moveaxis(RGB, 2, 0), {"planarconfig": "separate", "photometric": "rgb"}),
    ],
)
def test_a_geotiff_is_read_without_a_word(tmp_path, monkeypatch, caplog, pixels, options):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, pixels, extratags=[(34737, "s", 0, "WGS 84|")], **options)
    path.write_bytes(path.read_bytes().replace(b"WGS 84|\0", b"WGS 84||"))  # Common, and harmless.
    with caplog.at_level(logging.WARNING):
        assert_reads_the_same_by_regions(monkeypatch, lambda: images.read_image(path))
    assert not caplog.records


def test_an_orientation_that_follows_the_pixels_of_a_png_is_applied(tmp_path, monkeypatch):
    path, chunk = write_image(tmp_path / "a.png", GREY), b"eXIf" + turned(6)["exif"].tobytes()[6:]
    png, checksum = path.read_bytes(), struct.pack(">I", zlib.crc32(chunk))
    path.write_bytes(png[:-12] + struct.pack(">I", len(chunk) - 4) + chunk + checksum + png[-12:])
    assert_reads_the_same_by_regions(monkeypatch, lambda: images.read_image(path))
    assert images.read_image(path).size == GREY.shape


@pytest.mark.parametrize(
    "pixels", [RGBA, DEEP, DEEP[..., :1], DECIBELS.astype(float), np.dstack([DECIBELS] * 3)]
)
def test_an_array_reads_the_same_by_regions(monkeypatch, pixels):
    assert_reads_the_same_by_regions(monkeypatch, lambda: images.picture_of_array(pixels, Path()))


def test_the_range_is_judged_by_the_quantiles_of_the_whole_image(monkeypatch):
    lower_limits(monkeypatch)
    for strays, is_unit_scale in ((21, True), (22, False)):  # A thousandth is 21 pixels.
        values = GREY / np.float32(255)
        values.flat[np.arange(strays) * 900] = 2 + np.arange(strays)
        assert (np.quantile(values, 0.999, method="nearest") <= 1) == is_unit_scale
        shown = images.picture_of_array(values, Path()).pixels.crop((1, 0, 300, 1))
        np.testing.assert_allclose(shown, GREY[:1, 1:] / (1 if is_unit_scale else 255), rtol=1e-5)


@pytest.mark.parametrize(
    "spoil", [lambda b: b[: len(b) // 2], lambda b: b[:9000] + b"\xff\xd9" * 50 + b[9100:]]
)
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "strips.tif", "tiles.tif"])
def test_a_damaged_file_is_refused_and_not_filled_in(tmp_path, monkeypatch, capfd, name, spoil):
    path = write_image(tmp_path / name, RGB, quality=100)
    if name.endswith("tif"):
        tifffile.imwrite(path, RGB, compression="zlib", tile=(32, 32) if "tiles" in name else None)
    path.write_bytes(spoil(path.read_bytes()))
    lower_limits(monkeypatch)
    with pytest.raises(FileError, match="cannot be decoded"):
        images.read_image(path)
    assert not capfd.readouterr().err


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.sampled_from(["JPEG", "PNG", "TIFF"]), st.integers(0, 200), st.binary(max_size=3))
def test_a_damaged_header_gives_a_picture_or_a_cause(tmp_path_factory, kind, start, damage):
    Image.fromarray(RGB).save(saved := io.BytesIO(), kind, **turned(6))
    saved.seek(start)
    saved.write(damage)
    (path := tmp_path_factory.getbasetemp() / "damaged").write_bytes(saved.getvalue())
    with pytest.MonkeyPatch.context() as monkeypatch:
        lower_limits(monkeypatch)
        monkeypatch.setattr(images, "MOST_PIXELS", 10**6)
        try:
            assert images.read_image(path).levels((8, 8)).shape == (8, 8, 3)
        except FileError as error:
            assert error.cause


@pytest.mark.parametrize(
    ("name", "options", "kind"),
    [("a.jpg", {"progressive": True}, "a progressive JPEG"), ("a.bmp", {}, "in this format")],
)
def test_a_file_that_must_be_decoded_whole_has_a_lower_limit(
    tmp_path, monkeypatch, name, options, kind
):
    path = write_image(tmp_path / name, RGB, **options)
    expected = images.read_image(path).digest
    lower_limits(monkeypatch)
    with pytest.raises(FileError, match=f"{kind} is read only up to"):
        images.read_image(path)
    monkeypatch.setattr(images, "MOST_DECODED_WHOLE", GREY.size)
    assert images.read_image(path).digest == expected


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_pillows_own_limit_does_not_apply(tmp_path, monkeypatch, name):
    path = write_image(tmp_path / name, GREY)
    expected = images.read_image(path).digest
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 5000)
    lower_limits(monkeypatch)
    assert images.read_image(path).digest == expected


def test_the_copy_on_disk_has_no_name_and_goes_with_its_picture(tmp_path, monkeypatch):
    monkeypatch.setenv("UATR_JAX_CACHE", str(tmp_path / "cache"))
    path = write_image(tmp_path / "a.png", GREY)
    lower_limits(monkeypatch)
    images.read_image(path)
    open_files = len(list(Path("/dev/fd").iterdir()))
    picture = images.read_image(path)
    assert len(list(Path("/dev/fd").iterdir())) == open_files + 1
    assert not list(files.cache_dir().iterdir())
    del picture
    assert len(list(Path("/dev/fd").iterdir())) == open_files


def test_a_full_disk_is_not_blamed_on_the_image(tmp_path, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path = write_image(tmp_path / "a.png", GREY)
    lower_limits(monkeypatch)
    monkeypatch.setattr(os, "pwrite", full)
    with pytest.raises(UatrError, match=r"300x70 .* 1 MB .*No space.*UATR_JAX_CACHE") as raised:
        images.read_image(path)
    assert not isinstance(raised.value, FileError)


def test_a_long_array_is_never_copied_whole():
    swath = np.broadcast_to(np.resize(DECIBELS[0], 1000), (12_000, 1000))
    tracemalloc.start()
    picture = images.picture_of_array(swath, Path())
    assert picture.digest and picture.levels((32, 32)).any()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < swath.nbytes / 3


def test_an_image_too_large_to_hold_still_looks_like_its_copy(monkeypatch):
    scene = np.asarray(Image.fromarray(GREY[:20, :20]).resize((400, 400), Image.Resampling.BICUBIC))
    box = (100, 100, 130, 140)
    whole = looks.decode([looks.take(images.picture_of_array(scene, Path()), [box])]).signatures
    lower_limits(monkeypatch)
    picture = images.picture_of_array(scene, Path())
    shrunk = looks.decode([looks.take(picture, [box])]).signatures
    assert picture.grey().width < 100
    assert (flips.unit(whole) * flips.unit(shrunk))[0].sum() > 0.95
    np.testing.assert_array_equal(shrunk[1], whole[1])  # A small target is not shrunk with it.


def test_a_set_of_large_annotated_images_gives_their_crops(tmp_path, monkeypatch):
    write_image(tmp_path / "a.png", RGB)
    write_voc(tmp_path / "a.xml", [("ship", 251, 21, 270, 40), ("mine", 11, 6, 30, 25)])
    lower_limits(monkeypatch)
    data = DataSettings(name="folder", path=str(tmp_path))
    crops = loading.load(data, "image", image_size=(20, 20)).read([0, 1])
    np.testing.assert_allclose(255 * crops, [RGB[20:40, 250:270], RGB[5:25, 10:30]], atol=0.01)
