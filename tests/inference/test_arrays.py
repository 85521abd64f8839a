"""Sound and images in memory give what the same give from a file."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import soundfile
from PIL import Image

import uatr_jax
from tests.support import RATE, texture, write_image, write_noise
from uatr_jax import UatrError


def assert_same(table, expected):
    pd.testing.assert_frame_equal(table.iloc[:, 1:], expected.iloc[:, 1:], atol=1e-5)


@pytest.fixture(scope="module")
def stereo(tmp_path_factory):
    """A file at another rate than the run's, with a class in each channel, and its samples."""
    folder = tmp_path_factory.mktemp("stereo")
    paths = [write_noise(folder / f"{hz}.wav", 1.3, 11_025, hz) for hz in (2510, 635)]
    samples = np.stack([soundfile.read(path, dtype="int16")[0] for path in paths], axis=1)
    soundfile.write(folder / "both.wav", samples, 11_025)
    return folder / "both.wav", samples


@pytest.mark.parametrize(
    "form",
    [
        lambda samples: samples,
        lambda samples: samples.T,
        lambda samples: samples / 32768,
        lambda samples: (samples / 32768).mean(1),
        lambda samples: samples.tolist(),
        lambda samples: samples.astype(np.int32) << 16,
        lambda samples: [samples.T],
        lambda samples: samples.T[None],
        lambda samples: iter([samples]),
        lambda samples: jnp.asarray(samples / 32768),
        lambda samples: pytest.importorskip("torch").tensor(samples.T / 32768, requires_grad=True),
    ],
)
def test_sound_in_any_form_scores_as_its_file_does(model, stereo, form):
    path, samples = stereo
    table = model.predict(form(samples), sample_rate=11_025, hop_s=0.3)
    assert_same(table, model.predict(path, hop_s=0.3))
    assert set(table["file"]) == {"array[0]"}


def test_a_channel_of_an_array_can_be_chosen(model, stereo):
    path, samples = stereo
    for channel, label in enumerate(["high", "low"]):
        table = model.predict(samples.T, sample_rate=11_025, channel=channel, unknown=False)
        assert_same(table, model.predict(path, channel=channel, unknown=False))
        assert set(table["label"]) == {label}


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_each_row_of_a_batch_of_clips_is_scored_alone(model, audio_run, rows):
    path = audio_run.parent / "data/low/ship0/a.wav"
    table = model.predict(soundfile.read(path)[0].reshape(3, -1)[:rows], sample_rate=RATE)
    assert list(table["file"]) == [f"array[{row}]" for row in range(rows)]
    expected = model.predict(path).filter(like="p_")[:rows]
    np.testing.assert_allclose(table.filter(like="p_"), expected, atol=1e-5)


def test_short_and_bad_arrays_are_treated_as_such_files_are(model, tmp_path):
    short, _ = soundfile.read(path := write_noise(tmp_path / "a.wav", 0.2, tone_hz=2500))
    given = [np.zeros(0), short, np.full(RATE, np.nan)]
    with pytest.raises(UatrError, match=r"(?s)2 arrays.*\[0\]: no samples.*\[2\]: NaN"):
        model.predict(given, sample_rate=RATE)
    table = model.predict(given, sample_rate=RATE, skip_unreadable=True)
    assert_same(table, model.predict(path))
    assert "shorter than a window" in table.attrs["flags"]["array[1]"]


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (np.ones(RATE), {}, "needs its rate"),
        (np.ones(RATE), {"sample_rate": 44.1}, "whole number of Hz"),
        (np.ones(RATE), {"sample_rate": "8000"}, "whole number of Hz"),
        (np.ones(RATE), {"sample_rate": RATE, "channel": 1}, "no channel 1"),
        (np.ones(RATE), {"sample_rate": RATE, "timestamp_format": "%Y%m%d"}, "has none"),
        (np.ones(RATE, complex), {"sample_rate": RATE}, "real numbers"),
        (np.ones((2, 2, 2, 100)), {"sample_rate": RATE}, "Sound must be"),
        (np.ones((0, RATE)), {"sample_rate": RATE}, "batch is empty"),
        ([np.ones(RATE), "a.wav"], {"sample_rate": RATE}, "not both"),
        ((np.ones(RATE), RATE), {"sample_rate": RATE}, "not type int"),
        ("a.wav", {"sample_rate": RATE}, "states its own"),
        (None, {}, "not type NoneType"),
        ([], {}, "nothing to score"),
    ],
)
def test_mistakes_with_sound_are_named(model, given, options, message):
    for method in (model.predict, model.embed):
        with pytest.raises(UatrError, match=message):
            method(given, **options)


def test_predict_under_jit_points_to_the_call(model):
    with pytest.raises(UatrError, match=r"Use model\(batch\)"):
        jax.jit(lambda wave: model.predict(wave, sample_rate=RATE))(np.ones(RATE))


GREY = texture(0, (37, 52))
COLOUR = np.dstack([GREY, GREY // 2, 255 - GREY])


@pytest.mark.parametrize(
    ("pixels", "given"),
    [
        (GREY, GREY),
        (GREY, GREY / 255),
        (GREY, GREY.astype(np.float32)[..., None]),
        (GREY, GREY.astype(np.uint16) * 257),
        (GREY, GREY[None]),
        (COLOUR, COLOUR),
        (COLOUR, COLOUR / 255),
        (COLOUR, COLOUR.transpose(2, 0, 1)),
        (COLOUR, COLOUR.transpose(2, 0, 1)[None]),
        (COLOUR, [Image.fromarray(COLOUR)]),
        (COLOUR, Image.fromarray(COLOUR).convert("RGBA")),
    ],
)
def test_an_image_in_any_form_scores_as_its_file_does(crop_model, tmp_path, pixels, given):
    expected = crop_model.predict(write_image(tmp_path / "a.png", pixels))
    pd.testing.assert_frame_equal(
        crop_model.predict(given).iloc[:, 1:], expected.iloc[:, 1:], atol=1e-4
    )


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (GREY, {"sample_rate": RATE}, "takes images"),
        (GREY[0], {}, "An image must be"),
        (GREY[:0], {}, "no pixels"),
        (GREY * np.nan, {}, "NaN"),
        (COLOUR * np.nan, {}, "NaN"),
    ],
)
def test_mistakes_with_images_are_named(crop_model, given, options, message):
    with pytest.raises(UatrError, match=message):
        crop_model.predict(given, **options)


def test_a_detector_takes_arrays_and_refuses_what_only_a_network_has(detector_run, scenes):
    model, scene = uatr_jax.load(detector_run), Image.open(scenes / "00002.png")
    expected = model.predict(scenes / "00002.png")
    assert len(expected)
    for given in (scene, np.asarray(scene)):
        assert_same(model.predict(given), expected)
    for call in (lambda: model.network, lambda: model(GREY[None]), lambda: model.embed(scene)):
        with pytest.raises(UatrError, match="holds a detector"):
            call()


def test_embed_gives_the_rows_of_predict_and_the_vectors_of_the_call(model, audio_run, tmp_path):
    paths = [audio_run.parent / f"data/{label}/ship0/a.wav" for label in ("high", "low")]
    (tmp_path / "bad.wav").write_text("not sound")
    table, vectors = model.embed([paths[0], tmp_path, paths[1]], skip_unreadable=True)
    pd.testing.assert_frame_equal(table, model.predict(paths)[["file", "start_s", "end_s"]])
    clips = np.concatenate([soundfile.read(path)[0] for path in paths]).reshape(6, -1)
    np.testing.assert_allclose(vectors, model(clips).embedding, atol=1e-4)
    np.testing.assert_allclose(vectors, model.embed(clips, sample_rate=RATE)[1], atol=1e-6)
    assert model.embed(tmp_path, skip_unreadable=True)[1].shape == (0, vectors.shape[1])


def test_embedding_a_long_array_makes_no_copy_of_it(model):
    wave = np.random.default_rng(0).integers(-999, 999, 600 * RATE, np.int16)
    model.embed(wave[:RATE], sample_rate=RATE)
    tracemalloc.start()
    table, _ = model.embed(wave, sample_rate=RATE)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(table) == 1200
    assert peak < wave.nbytes
