import signal
import subprocess
import sys
import time
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support import RATE, write_noise
from uatr_jax import UatrError, predict
from uatr_jax.inference import timestamps


@pytest.fixture
def command(audio_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, model=audio_run):
        monkeypatch.setattr(
            sys, "argv", ["predict", f"--run={model}", "--output=out.csv", *map(str, arguments)]
        )
        predict.main()
        return pd.read_csv("out.csv")

    return run


def test_a_killed_scan_resumes_to_the_same_bytes(audio_run, tmp_path, command):
    for number in range(150):
        write_noise(tmp_path / f"in/{number:03}.wav", 5, tone_hz=630)
    arguments = ["in", "--hop=0.05"]
    start = [sys.executable, "-m", "uatr_jax.predict", f"--run={audio_run}", "--output=out.csv"]
    process, output = (
        subprocess.Popen([*start, *arguments], stderr=subprocess.DEVNULL),
        tmp_path / "out.csv",
    )
    while not (output.exists() and output.stat().st_size > 50_000):
        assert process.poll() is None
        time.sleep(0.002)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert not (tmp_path / "out.files.csv").exists()
    output.write_bytes(output.read_bytes()[:-20])  # Torn, like the journal's last line.
    with (tmp_path / ".out.csv.journal").open("a") as file:
        file.write('["in/1')
    assert len(command(*arguments)) == 150 * 91
    resumed = output.read_bytes(), (tmp_path / "out.files.csv").read_bytes()
    command(*arguments, "--overwrite")
    assert resumed == (output.read_bytes(), (tmp_path / "out.files.csv").read_bytes())


def test_bad_files_are_listed_at_the_end_and_tried_again_once_mended(tmp_path, command):
    for name in "abcde":
        write_noise(tmp_path / f"in/{name}.wav", tone_hz=630)
    (tmp_path / "in/a.wav").write_bytes(b"")
    (tmp_path / "in/b.wav").write_bytes((tmp_path / "in/e.wav").read_bytes()[:9000])
    soundfile.write("in/d.wav", np.r_[np.full(20 * RATE, 0.1), np.nan], RATE, "FLOAT")
    with pytest.raises(
        UatrError, match=r"(?s)3 files.*a\.wav: .*empty.*b\.wav: trunc.*d\.wav: NaN"
    ):
        command("in")
    assert set(pd.read_csv("out.csv")["file"]) == {"in/c.wav", "in/e.wav"}
    assert pd.read_csv("out.files.csv")["label"].count() == 2
    for name in "abcd":  # One that was scored changes, too.
        write_noise(tmp_path / f"in/{name}.wav", 0.5, tone_hz=2510)
    assert sorted(command("in")["label"]) == ["high"] * 4 + ["low"] * 2


def test_rows_added_by_hand_and_a_foreign_file_of_verdicts_are_kept(tmp_path, command):
    name = write_noise(tmp_path / "a.wav").name
    (verdicts := tmp_path / "out.files.csv").write_text("mine")
    with pytest.raises(UatrError, match=r"out\.files\.csv exists"):
        command(name)
    assert verdicts.read_text() == "mine"
    command(name, "--overwrite")
    with (tmp_path / "out.csv").open("a") as file:
        file.write("b.wav,0,1,heard by ear\n")
    with pytest.raises(UatrError, match="rows that this scan did not write"):
        command(name)
    assert (tmp_path / "out.csv").read_text().endswith("by ear\n")


def test_earlier_results_are_never_written_over_unasked(tmp_path, command):
    first, second = (write_noise(tmp_path / name).name for name in ("a.wav", "b.wav"))
    (output := tmp_path / "out.csv").write_text("my,labels\n")
    with pytest.raises(UatrError, match="exists"):
        command(first)
    assert output.read_text() == "my,labels\n"
    command(first, "--overwrite")
    for arguments, reason in (
        ([second], "holds the results for a"),
        ([first, "--hop=0.1"], "hop_s"),
    ):
        with pytest.raises(UatrError, match=reason):
            command(*arguments)
    assert len(command(first, second)) == 4
    output.write_text(edited := output.read_text().replace("b.wav", "B.wav"))
    with pytest.raises(UatrError, match="has been edited"):
        command(first, second)
    assert output.read_text() == edited


def test_windows_merge_into_events_for_raven_and_audacity_and_names_stay_text(tmp_path, command):
    high, low = (
        soundfile.read(write_noise(tmp_path / f"{hz}.wav", 1.5, tone_hz=hz))[0]
        for hz in (2510, 635)
    )
    soundfile.write("=1+1.wav", np.r_[high, np.zeros(RATE), high, low], RATE)
    assert set(command("=1+1.wav", "--events=e", "--pictures=p")["file"]) == {"'=1+1.wav"}
    expected = [[0, 1.5, "high"], [2.5, 4, "high"], [4, 5.5, "low"]]
    raven = pd.read_csv("e/=1+1.wav.selections.txt", sep="\t")
    assert raven[["Begin Time (s)", "End Time (s)", "Annotation"]].to_numpy().tolist() == expected
    assert (
        pd.read_csv("e/=1+1.wav.labels.txt", sep="\t", header=None).to_numpy().tolist() == expected
    )
    assert Image.open("p/=1+1.wav.png").width > 1000
    [verdict] = pd.read_csv("out.files.csv").itertuples()
    assert (verdict.label, verdict.unknown_share) == ("high", pytest.approx(2 / 11, abs=1e-6))


def test_boxes_are_drawn_and_the_drawings_are_not_scanned(tmp_path, command, detector_run, scenes):
    Image.open(scenes / "00002.png").save("a.png")
    for _ in range(2):
        [box] = command(".", "--pictures=drawn", model=detector_run).itertuples()
    edge = Image.open("drawn/a.png.png").getpixel(((box.xmin + box.xmax) // 2, int(box.ymax)))
    assert edge == (0, 255, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere.wav"], "no such file"),
        (["a.wav", "--hop=0"], "hop_s: .*greater than"),
        (["a.wav", "--timestamp-format=yyyymmdd"], "needs a whole date"),
        (["a.wav", "--output=a.wav"], r"must be a \.csv"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(tmp_path, command, arguments, message):
    write_noise(tmp_path / "a.wav")
    with pytest.raises(UatrError, match=message):
        command(*arguments)
    assert [path.name for path in tmp_path.iterdir()] == ["a.wav"]


@given(
    st.datetimes(datetime(1990, 1, 1), datetime(2060, 1, 1)),
    st.sampled_from(
        ["%y%m%d%H%M%S", "%Y%m%d_%H%M%S", "%Y-%m-%d %H.%M.%S", "%d%b%Y(%H%M%S)", "%Y%j-%H%M%S"]
    ),
    st.sampled_from(["", "site7_", "1201010101019."]),
)
def test_a_timestamp_is_found_beside_other_numbers(moment, form, prefix):
    name = f"{prefix}{moment.strftime(form)}_2.wav"
    assert timestamps.find(name, form) == moment.replace(microsecond=0)


@pytest.mark.parametrize("name", ["predict", "evaluate", "export"])
def test_help_does_not_import_jax(name):
    command = [sys.executable, "-X", "importtime", "-m", f"uatr_jax.{name}", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--run" in done.stdout
    assert "jaxlib" not in done.stderr
