import functools
import json
import os
import shutil
import signal
import struct
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support import RATE, snapshot, write_noise
from uatr_jax import UatrError, predict
from uatr_jax.inference import classifiers, timestamps
from uatr_jax.inference.scorer import Scorer
from uatr_jax.runs import RunDir


@functools.cache
def scorer_of(path):
    return Scorer(RunDir(path))


@pytest.fixture
def command(audio_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(classifiers, "Scorer", lambda run, _: scorer_of(run.path))

    def run(*arguments, model=audio_run):
        monkeypatch.setattr(
            sys, "argv", ["predict", f"--run={model}", "--output=out.csv", *map(str, arguments)]
        )
        predict.main()
        return pd.read_csv("out.csv")

    return run


def test_a_scan_starts_lightly_and_after_a_kill_resumes_to_the_same_bytes(
    audio_run, tmp_path, command
):
    for number in range(80):
        write_noise(tmp_path / f"in/{number:03}.wav", 5, tone_hz=630)
    arguments = ["in", "--hop=0.05"]
    scorer_of(audio_run)  # Its program is in the cache from here on.
    start = [sys.executable, "-X", "importtime", "-m", "uatr_jax.predict", f"--run={audio_run}"]
    output = tmp_path / "out.csv"
    with (tmp_path / "imports").open("w") as log:
        process = subprocess.Popen([*start, "--output=out.csv", *arguments], stderr=log)
    while not (output.exists() and output.stat().st_size > 50_000):
        assert process.poll() is None
        time.sleep(0.002)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert not (tmp_path / "out.files.csv").exists()
    imported = set((tmp_path / "imports").read_text().split())
    assert "jax" in imported
    assert not imported & {"flax", "optax", "orbax.checkpoint", "librosa", "pandas"}
    output.write_bytes(output.read_bytes()[:-20].rstrip())  # Torn, like the journal's last line.
    with (tmp_path / ".out.csv.journal").open("a") as file:
        file.write('["in/1')
    assert len(command(*arguments)) == 80 * 91
    resumed = output.read_bytes(), (tmp_path / "out.files.csv").read_bytes()
    command(*arguments, "--overwrite")
    assert resumed == (output.read_bytes(), (tmp_path / "out.files.csv").read_bytes())


def test_bad_files_are_listed_at_the_end_and_tried_again_once_mended(tmp_path, command):
    for name in "abcde":
        write_noise(tmp_path / f"in/{name}.wav", tone_hz=630)
    (tmp_path / "in/a.wav").write_bytes(b"")
    (tmp_path / "in/b.wav").write_bytes((tmp_path / "in/e.wav").read_bytes()[:30])
    soundfile.write("in/d.wav", np.r_[np.full(20 * RATE, 0.1), np.nan], RATE, "FLOAT")
    with pytest.raises(
        UatrError, match=r"(?s)3 files.*a\.wav: .*empty.*b\.wav: cannot be.*d\.wav: NaN"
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
    with pytest.raises(UatrError, match=r"out\.files\.csv: it exists"):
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


def edit(path, old=b"low", new=b"x"):
    Path(path).write_bytes(Path(path).read_bytes().replace(old, new))


@pytest.mark.parametrize(
    ("edited", "again"),
    [
        ("e/a.wav.selections.txt", "--output=other.csv"),
        ("e/a.wav.labels.txt", "--output=other.csv"),
        ("out.files.csv", "--output=out.csv"),
        ("out.csv", "--output=out.csv"),
    ],
)
def test_an_edited_output_is_replaced_only_with_overwrite(tmp_path, command, edited, again):
    write_noise(tmp_path / "a.wav", tone_hz=630)
    command("a.wav", "--events=e")
    command("a.wav", "--events=e", "--output=unedited.csv", "--hop=0.1", "--min-confidence=0.1")
    command("a.wav", "--events=e", "--overwrite")
    original = Path(edited).read_bytes()
    edit(edited, b",low," if edited.endswith("csv") else b"low", b",x,")
    before = snapshot(tmp_path)
    with pytest.raises(UatrError, match=r"(?s)been edited.*--overwrite"):
        command("a.wav", "--events=e", again)
    assert snapshot(tmp_path).items() - before.items() <= {(tmp_path / ".other.csv.lock", b"")}
    command("a.wav", "--events=e", again, "--overwrite")
    assert Path(edited).read_bytes() == original


def test_a_scan_goes_on_around_reviewed_tables_and_foreign_files(tmp_path, command):
    write_noise(tmp_path / "in/a.wav", tone_hz=630)
    command("in", "--events=e", "--pictures=p")
    edit("e/a.wav.selections.txt")
    write_noise(tmp_path / "in/b.wav"), write_noise(tmp_path / "in/c.wav")
    Path("p/b.wav.png").write_text("my drawing")
    with pytest.raises(UatrError, match=r"in/b\.wav: p/b\.wav\.png: it exists"):
        command("in", "--events=e", "--pictures=p")
    assert set(pd.read_csv("out.csv")["file"]) == {"in/a.wav", "in/c.wav"}
    assert Path("p/b.wav.png").read_text() == "my drawing"
    assert "\tx\t" in Path("e/a.wav.selections.txt").read_text()


def test_only_current_rows_are_listed_and_the_others_are_set_aside(tmp_path, command, capsys):
    for name in "abc":
        write_noise(tmp_path / f"in/{name}.wav", tone_hz=630)
    first, before = command("in"), Path("in/a.wav").stat()
    write_noise(tmp_path / "in/a.wav", tone_hz=2510)
    os.utime("in/a.wav", ns=(before.st_atime_ns, before.st_mtime_ns))
    Path("in/b.wav").rename("in/d.wav")
    Path(shutil.copy("in/c.wav", "copy")).replace("in/c.wav")
    labels = command("in").groupby("file")["label"].agg(list).to_dict()
    assert labels == {"in/a.wav": ["high"] * 2, "in/c.wav": ["low"] * 2, "in/d.wav": ["low"] * 2}
    assert sorted(pd.read_csv("out.files.csv")["file"]) == list(labels)
    assert "Resuming after 1 file." in capsys.readouterr().err
    assert pd.read_csv("out.gone.csv").equals(first[2:4].reset_index(drop=True))


def test_a_file_from_a_wildcard_can_be_renamed(tmp_path, command):
    command(write_noise(tmp_path / "a.wav").name)
    assert set(command(Path("a.wav").rename("b.wav"))["file"]) == {"b.wav"}


def test_a_scan_stored_without_checksums_resumes_and_its_edits_are_safe(tmp_path, command, capsys):
    for name in "abc":
        write_noise(tmp_path / f"in/{name}.wav", tone_hz=630)
    Path("in/empty.wav").touch()
    with pytest.raises(UatrError, match="empty"):
        command("in", "--events=e")
    whole = pd.read_csv("out.csv")
    # As the first release left it when killed after c.wav's events, on its second pass.
    settings, *done, _, _ = map(json.loads, Path(".out.csv.journal").read_text().splitlines())
    lines = [settings, *([name, stamp[:2], *rest] for name, stamp, *rest in done)]
    Path(".out.csv.journal").write_text("".join(json.dumps(line) + "\n" for line in lines))
    for table in (Path("out.csv"), Path("out.files.csv")):
        rows = table.read_text().splitlines(keepends=True)
        table.write_text("".join(row for row in rows if "c.wav" not in row))
    edit("e/c.wav.selections.txt", b"\t0.0\t", b"\t0\t")
    for lost in [*tmp_path.rglob(".uatr-jax-outputs"), Path("in/empty.wav")]:
        lost.unlink()

    edit("out.files.csv", b",low,", b",tug,")
    with pytest.raises(UatrError, match=r"out\.files\.csv: it exists"):
        command("in", "--events=e")
    edit("out.files.csv", b",tug,", b",low,")
    assert command("in", "--events=e").equals(whole)
    assert "Resuming after 2 files." in capsys.readouterr().err


def test_files_in_a_recorders_own_format_are_named(tmp_path, command, capsys):
    (tmp_path / "in").mkdir()
    Path("in/5.sud").write_bytes(b"\1")
    with pytest.raises(UatrError, match=r"\.sud \(1\): in/5\.sud.*SoundTrap"):
        command("in")
    write_noise(tmp_path / "in/a.wav")
    command("in")
    assert ".sud (1): in/5.sud" in capsys.readouterr().err


def test_a_wrong_header_is_flagged_and_all_the_sound_is_scored(tmp_path, command):
    wav = write_noise(tmp_path / "a.wav", 3).read_bytes()
    Path("a.wav").write_bytes(wav[:40] + struct.pack("<I", 2 * RATE) + wav[44:])
    assert command("a.wav")["end_s"].max() == 3
    assert "a length of 1 s, but the file holds 3 s" in pd.read_csv("out.files.csv")["flags"][0]


def harp_chunk(version, month=6):
    """Three stretches of one second, 15 minutes apart, as Triton's rdxwavhd.m reads them."""
    per_channel = bytes(4 * (version == 2))
    body = struct.pack("<B35xH10x", version, 3) + per_channel + bytes(8)
    for number in range(3):
        when = struct.pack("<6BH", 21, month, 10, 3, 15 * number, 0, 250 * number)
        body += when + struct.pack("<IIIIB7x", 0, 2 * RATE, 1, RATE, 1) + per_channel
    return b"harp" + struct.pack("<I", len(body)) + body


def test_a_duty_cycled_recording_gets_the_times_in_its_header(tmp_path, command):
    wav = write_noise(tmp_path / "plain.wav", 3).read_bytes()
    flac = write_noise(tmp_path / "plain.flac", 3).read_bytes()
    kept = b"".join(
        b"\2" + (4 + len(chunk)).to_bytes(3) + b"riff" + chunk
        for chunk in (wav[12:36], harp_chunk(1))
    )
    recordings = {
        "1_210610_030000.x.wav": wav[:36] + harp_chunk(1) + wav[36:],
        "2_210610_030000.x.wav": wav[:36] + harp_chunk(2) + wav[36:],
        "3_210610_030000.x.flac": flac[:42] + kept + flac[42:],
        "4_210610_030000.x.wav": wav[:36] + harp_chunk(1, month=13) + wav[36:],
    }
    for name, data in recordings.items():
        Path(name).write_bytes(data)
    table = command(*recordings, "--timestamp-format=%y%m%d_%H%M%S", "--hop=0.5").fillna("")
    *good, (_, bad) = table.groupby("file")
    for _, rows in good:
        assert list(rows["start_time"].str[11:][::2]) == [
            "03:00:00.000",
            "03:15:00.250",
            "03:30:00.500",
        ]
        assert list(rows["end_time"].str[11:][1::2]) == [
            "03:00:01.000",
            "03:15:01.250",
            "03:30:01.500",
        ]
    assert set(bad["start_time"]) == {""}
    flags = pd.read_csv("out.files.csv")["flags"]
    assert flags[:3].str.contains("3 stretches").all()
    assert "cannot be trusted" in flags[3]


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
    assert set(raven.filter(regex=r"\((s|Hz)\)").dtypes) == {np.dtype(float)}  # As crowsetta asks.
    assert Image.open("p/=1+1.wav.png").width > 1000
    [verdict] = pd.read_csv("out.files.csv").itertuples()
    assert (verdict.label, verdict.unknown_share) == ("high", pytest.approx(2 / 11, abs=1e-6))


def test_boxes_are_drawn_and_the_drawings_are_not_scanned(tmp_path, command, detector_run, scenes):
    Image.open(scenes / "00002.png").save("a.png")
    for _ in range(2):
        [box] = command(".", "--pictures=drawn", model=detector_run).itertuples()
    edge = Image.open("drawn/a.png.png").getpixel(((box.xmin + box.xmax) // 2, np.ceil(box.ymax)))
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
