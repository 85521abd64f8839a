import json
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr
from PIL import Image
from scipy import signal

import uatr_jax
from tests.support import RATE, texture, write_image, write_noise
from uatr_jax import UatrError
from uatr_jax.io.images import whole_pixels

SCORES = ["p_high", "p_low"]


def test_predictions_equal_what_the_test_part_was_given(model, audio_run):
    tested = pd.read_csv(audio_run / "predictions.csv")
    table = model.predict([audio_run.parent / "data" / name for name in tested["source"].unique()])
    assert list(table) == ["file", "start_s", "end_s", "label", "confidence", *SCORES]
    np.testing.assert_allclose(table[["start_s", *SCORES]], tested[["start_s", *SCORES]], atol=1e-5)
    assert list(table["label"]) == list(tested["predicted"])


def test_a_window_of_a_long_file_scores_as_it_does_alone(model, tmp_path):
    rng = np.random.default_rng(0)
    time = np.arange(40 * RATE + 123) / RATE  # Several blocks.
    sound = 0.05 * rng.standard_normal(len(time)) + 0.1 * signal.chirp(time, 600, 40, 2600)
    soundfile.write(tmp_path / "long.wav", sound, RATE, "FLOAT")
    table = model.predict(tmp_path / "long.wav", hop_s=0.1)
    assert list(table["start_s"][:396]) == [n / 10 for n in range(396)]
    assert list(table.iloc[-1, 1:3]) == [39.515375, 40.015375]
    for row in (0, 161, 327, 396):
        start = round(table["start_s"][row] * RATE)
        soundfile.write(tmp_path / "one.wav", sound[start : start + RATE // 2], RATE, "FLOAT")
        np.testing.assert_allclose(
            model.predict(tmp_path / "one.wav")[SCORES], table[SCORES][row : row + 1], atol=1e-5
        )


def test_another_precision_moves_the_scores_only_by_its_rounding(model, audio_run):
    files = sorted((audio_run.parent / "data").rglob("*.wav"))
    rounded = uatr_jax.load(audio_run, precision="bfloat16")
    exact, other = (one.embed(files)[1] for one in (model, rounded))
    np.testing.assert_allclose(other, exact, atol=0.03 * np.abs(exact).max())
    with pytest.raises(UatrError, match="bfloat16"):
        uatr_jax.load(audio_run, precision="bf16")


def test_a_short_file_is_repeated_and_flagged(model, tmp_path):
    table = model.predict(write_noise(tmp_path / "a.wav", 0.2, tone_hz=2500))
    assert table.iloc[:, 1:4].to_numpy().tolist() == [[0, 0.2, "high"]]
    assert "shorter than a window" in table.attrs["flags"][str(tmp_path / "a.wav")]


def test_formats_rates_channels_and_strays_change_nothing(model, tmp_path):
    sound, _ = soundfile.read(write_noise(tmp_path / "clean.wav", 1, tone_hz=630, subtype="PCM_16"))
    (folder := tmp_path / "as brought").mkdir()
    for name, rate, options in [
        ("año 1.WAV", RATE, {"format": "WAVEX", "subtype": "PCM_24"}),
        ("b.wav", RATE, {"format": "RF64", "subtype": "DOUBLE"}),
        ("c.flac", RATE, {}),
        ("d.AIFF", RATE, {"subtype": "PCM_32"}),
        ("e.wav", 384_000, {"subtype": "FLOAT"}),
    ]:
        resampled = soxr.resample(sound, RATE, rate) if rate != RATE else sound
        soundfile.write(folder / name, np.stack([resampled] * 2, axis=1), rate, **options)
    for stray in ("._c.flac", ".DS_Store", "notes.txt"):
        (folder / stray).write_bytes(b"\0\5")
    clean, table = model.predict(tmp_path / "clean.wav"), model.predict(folder)
    np.testing.assert_allclose(table[SCORES][:8], np.tile(clean[SCORES], (4, 1)), atol=1e-6)
    np.testing.assert_allclose(table[SCORES][8:], clean[SCORES], atol=0.02)


def test_a_channel_can_be_chosen(model, tmp_path):
    sounds = [
        soundfile.read(write_noise(tmp_path / f"{hz}.wav", tone_hz=hz))[0] for hz in (2510, 635)
    ]
    soundfile.write(both := tmp_path / "both.wav", np.stack(sounds, axis=1), RATE)
    tables = [model.predict(both, channel=n, unknown=False) for n in (0, 1)]
    assert [set(table["label"]) for table in tables] == [{"high"}, {"low"}]
    with pytest.raises(UatrError, match=r"both\.wav: no channel 2"):
        model.predict(both, channel=2)


def test_silence_and_strange_sounds_are_unknown_unless_that_is_turned_off(model, tmp_path):
    time = np.arange(RATE) / RATE
    strange = {
        "silence": 0 * time,
        "dc": 0 * time + 0.1,
        "siren": 0.9 * signal.square(2000 * time**2),
    }
    for name, sound in strange.items():
        soundfile.write(tmp_path / f"{name}.wav", sound, RATE)
    table = model.predict(tmp_path)
    assert (set(table["label"]), set(table["confidence"])) == ({"unknown"}, {0})
    assert {verdict["label"] for verdict in table.attrs["verdicts"].values()} == {"unknown"}
    assert "unknown" not in set(model.predict(tmp_path, unknown=False)["label"])


def test_sound_without_the_trained_band_is_flagged_whatever_its_header_says(model, tmp_path):
    sound, _ = soundfile.read(write_noise(tmp_path / "whole.wav", tone_hz=630))
    soundfile.write(tmp_path / "slow.wav", low := soxr.resample(sound, RATE, 2000), 2000)
    soundfile.write(tmp_path / "padded.wav", soxr.resample(low, 2000, 48_000), 48_000)
    flags = model.predict(tmp_path).attrs["flags"]
    assert set(flags) == {str(tmp_path / "slow.wav"), str(tmp_path / "padded.wav")}
    assert all("nothing above 1," in flag for flag in flags.values())


def test_rows_carry_absolute_times_from_the_name(model, tmp_path):
    write_noise(tmp_path / "67111734.20181231T235959Z.wav", 1.5)
    write_noise(tmp_path / "undated.wav", 0.5)
    table = model.predict(tmp_path, timestamp_format="%Y%m%dT%H%M%SZ")
    assert list(table["end_time"][1:]) == [
        "2019-01-01T00:00:00.000+00:00",
        "2019-01-01T00:00:00.500+00:00",
        "",
    ]
    assert list(table.attrs["flags"]) == [str(tmp_path / "undated.wav")]


def test_images_are_classified_as_their_crops_were(crop_model, crop_run, scenes, tmp_path):
    tested = pd.read_csv(crop_run / "predictions.csv")
    for name in tested["source"]:
        image, (_, *box) = (
            Image.open(scenes / name),
            np.loadtxt((scenes / name).with_suffix(".txt")),
        )
        centre, half = np.multiply(box[:2], image.size), np.multiply(box[2:], image.size) / 2
        write_image(
            tmp_path / name, image.crop(whole_pixels(np.r_[centre - half, centre + half].round(2)))
        )
    write_image(tmp_path / "x blank.png", 0 * texture(0))
    table = crop_model.predict(tmp_path)
    assert list(table)[:3] == ["file", "label", "confidence"]
    np.testing.assert_allclose(table.iloc[:-1, 3:], tested.filter(like="p_"), atol=1e-5)
    assert table["label"].iloc[-1] == "unknown"
    assert (table["label"][:-1] == "unknown").mean() < 0.15


def test_loading_refuses_pickles_and_folders_that_are_not_finished_runs(audio_run, tmp_path):
    run = shutil.copytree(audio_run, tmp_path / "run")
    np.savez(run / "confidence.npz", **{"calibration.gain": np.array([{}], object)})
    with pytest.raises(UatrError, match=r"confidence\.npz is damaged"):
        uatr_jax.load(run).predict(audio_run.parent / "data")
    config = json.loads((run / "config.json").read_text())
    (run / "config.json").write_text(json.dumps(config | {"model": {"name": "os.system"}}))
    with pytest.raises(UatrError, match=r"Unknown model\.name"):
        uatr_jax.load(run).predict(audio_run.parent / "data")
    (run / "result.json").unlink()
    for folder, message in (
        (run, "has not finished"),
        (tmp_path, "These are"),
        (tmp_path / "x", "not a run"),
    ):
        with pytest.raises(UatrError, match=message):
            uatr_jax.load(folder)
    assert not (tmp_path / "x").exists()
