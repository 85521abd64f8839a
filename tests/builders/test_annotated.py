"""Folders of recordings with selection tables, as Raven, Audacity and a scan leave them."""

import itertools

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import RATE, write_noise
from tfds_builders import Folder, Span
from uatr_jax import UatrError
from uatr_jax.config import DataSettings
from uatr_jax.data import loading, splits
from uatr_jax.inference import events
from uatr_jax.io.outputs import RECORD, OutputFolder

TUG = Span(1, 2, "tug")


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def write_raven(path, rows, *further):
    """A row is a start, an end, a label and its cells of the `further` columns, once a view."""
    lines = [["Selection", "View", "Begin Time (s)", "End Time (s)", "Sound type", *further]]
    for (number, row), view in itertools.product(enumerate(rows, 1), ["Waveform", "Spectrogram"]):
        lines.append([number, f"{view} 1", *row])
    return write_text(path, "".join("\t".join(map(str, line)) + "\n" for line in lines))


def write_audacity(path, rows):
    return write_text(path, "".join(f"{a:.6f}\t{b:.6f}\t{label}\n" for a, b, label in rows))


def write_scan(folder, name, rows):
    found = [events.Event(*row, 0.9) for row in rows]
    raven, audacity = (folder / f"{name}.{kind}.txt" for kind in ("selections", "labels"))
    outputs = OutputFolder(folder)
    outputs.write_text(raven, events.raven_table(found, name.split("/")[-1], None, 4000))
    outputs.write_text(audacity, events.audacity_labels(found))
    return raven, audacity


def edit(table, label):
    table.write_text(table.read_text().replace("tug", label))


def listed(path, **settings):
    return Folder.list_recordings(path, DataSettings(name="folder", **settings))


def spans(path, **settings):
    return {one.source: list(one.spans) for one in listed(path, **settings).recordings}


def load(path, **settings):
    data = DataSettings(name="folder", path=path, clip_s=0.5, **settings)
    return loading.load(data, "audio", sample_rate=RATE)


def touch(root, *names):
    for name in names:
        write_text(root / name, "")


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (write_raven, "audio/7.0301.Table.1.selections.txt"),
        (write_raven, "audio/7.0301.wav.chan1.Table.1.selections.txt"),
        (write_raven, "audio/tables/7.0301.Band.Limited.Energy.Detector.selections.txt"),
        (write_raven, "Raven tables/7.0301.txt"),
        (write_audacity, "audio/7.0301.txt"),
        (write_audacity, "audio/Label Track.txt"),
        (write_audacity, "labels/7.0301_labels.txt"),
        (write_audacity, "annotations/7.0301.WAV.labels.txt"),
    ],
)
def test_a_table_is_found_by_its_name_beside_below_or_in_a_sister_folder(tmp_path, write, name):
    touch(tmp_path, "audio/7.0301.wav")
    table = write(tmp_path / name, [TUG])
    assert spans(tmp_path) == {"audio/7.0301.wav": [TUG]}
    assert spans(tmp_path / "audio") == {"7.0301.wav": [TUG]}
    assert spans(tmp_path / "audio", annotations=table) == {"7.0301.wav": [TUG]}
    assert list(spans(table).values()) == [[TUG]]


def test_what_has_no_partner_or_no_label_is_counted(tmp_path):
    touch(tmp_path, "7.wav", "8.wav", "9.wav", "9.txt", "README.txt")
    write_raven(tmp_path / "7.0301.Table.1.selections.txt", [TUG])
    write_raven(tmp_path / "8.Table.1.selections.txt", [TUG, (3, 4, "")])
    assert spans(tmp_path) == {"8.wav": [TUG, Span(3, 4, "")], "9.wav": []}
    assert sorted(listed(tmp_path).describe_left_out()) == [
        "Labels are from the column Sound type",
        "Left out, selections without a label (data.default_label) (1): 8.wav",
        "Left out, tables whose recording is missing (1): 7.0301.Table.1.selections.txt",
        "Left out, without a table (1): 7.wav",
    ]
    assert spans(tmp_path, default_label="boat")["8.wav"] == [TUG, Span(3, 4, "boat")]


def test_another_machines_paths_tell_namesakes_apart_even_once_converted(tmp_path):
    touch(tmp_path, "north/a.flac", "south/a.flac")
    rows = [(1, 2, "tug", r"E:\Survey\South\A.wav", 1), (3, 4, "ferry", "/mnt/north/a.wav", 3)]
    table = write_raven(tmp_path / "all.txt", rows, "Begin Path", "File Offset (s)")
    assert spans(tmp_path) == {"north/a.flac": [Span(3, 4, "ferry")], "south/a.flac": [TUG]}
    write_raven(table, [(*TUG, "a.wav")], "Begin File")
    with pytest.raises(UatrError, match=r"could be of north/a\.flac or south/a\.flac"):
        listed(tmp_path)


@pytest.fixture(scope="module")
def sequence(tmp_path_factory):
    """Consecutive files of 10, 4, 10 and 10 s."""
    root = tmp_path_factory.mktemp("sequence")
    for name, seconds in zip("abcd", (10, 4, 10, 10), strict=True):
        write_noise(root / f"{name}.wav", seconds, rate=1000)
    return root


ORIGINS = {"a.wav": 0, "b.wav": 10, "c.wav": 14, "d.wav": 24}


def file_at(seconds):
    return [name for name, origin in ORIGINS.items() if origin <= seconds][-1]


@settings(max_examples=40)
@given(
    st.lists(
        st.lists(st.integers(0, 135), min_size=2, max_size=2, unique=True), min_size=1, max_size=4
    )
)
def test_a_table_that_spans_files_puts_each_moment_in_its_own(sequence, quarters):
    drawn = [(min(pair) / 4, max(pair) / 4, f"class {n}") for n, pair in enumerate(quarters)]
    rows = [
        (a, b, label, file_at(a), a - ORIGINS[file_at(a)], file_at(b - 0.01))
        for a, b, label in drawn
    ]
    table = write_raven(sequence / "a.txt", rows, "Begin File", "File Offset (s)", "End File")
    recordings = {one.source: one for one in listed(table).recordings}
    for moment in np.arange(0.125, 34, 0.25):
        source = file_at(moment)
        own = recordings[source].spans if source in recordings else ()
        heard = {span.label for span in own if span.start_s < moment - ORIGINS[source] < span.end_s}
        assert heard == {label for start, end, label in drawn if start < moment < end}


def test_files_that_a_selection_crosses_stay_together_and_their_neighbours_do_not(sequence):
    rows = [(8, 11, "tug", "a.wav"), (15, 16, "ferry", "c.wav"), (30, 31, "tug", "d.wav")]
    table = write_raven(sequence / "a.txt", rows, "Begin File")
    for options in {}, {"group_pattern": "^."}:
        groups = load(table, **options).files["group"]
        assert groups["a.wav"] == groups["b.wav"] and groups.nunique() == 3
    data = load(table, rename={"ferry": "tug"})
    for seed in range(5):
        parts = splits.make(data, DataSettings(split="recording", split_seed=seed)).table
        assert parts["part"][parts["source"] < "c"].nunique() == 1
    assert spans(table)["d.wav"] == [Span(6, 7, "tug")]
    write_raven(table, [(20, 24, "tug", "c.wav"), (24.1, 26, "tug", "d.wav")], "Begin File")
    assert load(table).files["group"].nunique() == 1


def test_times_that_fit_no_reading_are_refused(sequence):
    table = write_raven(
        sequence / "a.txt", [(*TUG, "a.wav"), (50, 51, "tug", "b.wav")], "Begin File"
    )
    with pytest.raises(UatrError, match="add the measurement File Offset"):
        listed(table)
    with pytest.raises(UatrError, match=r"lasts 10 s.*needs Begin File"):
        load(write_raven(table, [TUG, (12, 13, "tug")]))


def test_channels_and_vessels(tmp_path):
    touch(tmp_path, "a.wav", "b.wav")
    rows = [(*TUG, 1, "Raven"), (*TUG, 2, "Raven"), (3, 4, "ferry", 2, "raven")]
    write_raven(tmp_path / "a.txt", rows, "Channel", "Vessel")
    write_raven(tmp_path / "b.txt", [(*TUG, 1, "")], "Channel", "Vessel")
    assert spans(tmp_path)["a.wav"] == spans(tmp_path, channel=1)["a.wav"] == [TUG, (3, 4, "ferry")]
    assert spans(tmp_path, channel=0)["a.wav"] == [TUG, Span(3, 4, "")]
    known = [(one.groups, one.identified) for one in listed(tmp_path).recordings]
    assert known == [(("Raven",), True), ((), False)]


@pytest.mark.parametrize("edited", [0, 1])
def test_of_a_scans_two_files_the_edited_one_wins(tmp_path, edited):
    root, folder = tmp_path / "data", tmp_path / "scan"
    touch(root, "north/a.wav", "south/a.wav")
    write_scan(folder, "north/a.wav", [TUG])
    pair = write_scan(folder, "south/a.wav", [TUG])
    edit(pair[edited], "ferry")
    expected = {"north/a.wav": [TUG], "south/a.wav": [Span(1, 2, "ferry")]}
    assert spans(root, annotations=folder) == expected
    [note] = [line for line in listed(root, annotations=folder).notes if "MODEL-LABELLED" in line]
    assert "1 of 2 recordings" in note and "north/a.wav" in note
    assert list(spans(root, annotations=folder, skip_unreviewed=True)) == ["south/a.wav"]

    edit(pair[1 - edited], "ferry")
    assert spans(root, annotations=folder) == expected
    pair[1].write_text("")
    with pytest.raises(UatrError, match=r"were both edited, and give south/a\.wav different"):
        listed(root, annotations=folder)


def test_a_scan_without_its_record_is_still_model_labelled_and_single_label(tmp_path):
    write_noise(tmp_path / "a.wav", 3)
    raven, _ = write_scan(tmp_path / "events", "a.wav", [(0, 2, "tug"), (1, 3, "ferry")])
    (tmp_path / "events" / RECORD).unlink()
    data = load(tmp_path)
    assert not data.multi_label and any("MODEL-LABELLED" in line for line in data.summary)
    edit(raven, "seal")
    with pytest.raises(UatrError, match="Remove the one that is out of date"):
        listed(tmp_path)


def test_a_persons_own_tables_add_up_and_go_before_a_scans(tmp_path):
    touch(tmp_path, "a.wav")
    write_scan(tmp_path, "a.wav", [(5, 6, "seal")])
    write_raven(tmp_path / "a.Table.1.selections.txt", [TUG])
    write_raven(tmp_path / "a.Table.2.selections.txt", [(3, 4, "ferry")])
    assert spans(tmp_path) == {"a.wav": [TUG, Span(3, 4, "ferry")]}


def test_a_scan_or_other_numbers_do_not_take_the_place_of_class_folders(tmp_path):
    touch(tmp_path, "tug/a.wav", "ferry/b.wav")
    write_text(tmp_path / "tug/a.txt", "0.5\t1.5\t-3.25\n")
    assert [one.label for one in listed(tmp_path).recordings] == ["ferry", "tug"]
    for name in "tug/a.wav", "ferry/b.wav":
        write_scan(tmp_path / "events", name, [TUG])
    with pytest.raises(UatrError, match="Say which holds the labels"):
        listed(tmp_path)
    assert [one.label for one in listed(tmp_path, annotations="none").recordings] == [
        "ferry",
        "tug",
    ]
    assert [one.label for one in listed(tmp_path, annotations=tmp_path).recordings] == ["tug"] * 2


def test_clips_are_the_files_own_sound_and_background_is_only_taken_on_request(tmp_path):
    for name in "abc":
        write_noise(tmp_path / f"{name}.wav", 4)
    rows = [(0.5, 1.5, "tug"), (2, 2, "seal"), (3, 3.2, "rain"), (3.6, 3.7, "")]
    write_audacity(tmp_path / "a.txt", rows)
    write_audacity(tmp_path / "b.txt", [])
    assert list(load(tmp_path).examples["label"]) == ["tug", "tug", "seal", "rain"]
    data = load(tmp_path, background="sea", ignore="rain")
    sea = data.examples[data.examples["label"] == "sea"].groupby("source")["start_s"].agg(list)
    assert sea.to_dict() == {"a.wav": [0, 2.25], "b.wav": list(np.arange(0, 4, 0.5))}
    for row, example in data.examples.iterrows():
        start = round(example["start_s"] * RATE)
        sound, _ = soundfile.read(tmp_path / example["source"], RATE // 2, start)
        np.testing.assert_allclose(data.read([row])[0], sound - sound.mean(), atol=1e-6)


def test_a_csv_file_of_times_may_lie_apart_and_head_its_labels_as_it_likes(tmp_path):
    touch(tmp_path, "data/a.wav")
    table = write_text(tmp_path / "list.csv", "file,start,end,Species\na.wav,1,2,tug\n")
    assert spans(tmp_path / "data", annotations=table) == {"a.wav": [TUG]}


@pytest.mark.parametrize(("file_rate", "rate"), [(2000, 8000), (11_025, 4000)])
def test_skipping_unselected_time_gives_the_clips_of_resampling_it_all(tmp_path, file_rate, rate):
    sound, _ = soundfile.read(write_noise(tmp_path / "a.wav", 40.3, file_rate), dtype="float32")
    write_audacity(tmp_path / "a.txt", [(7.25, 9, "tug"), (23.1, 23.2, "seal"), (39.8, 41, "tug")])
    data = loading.load(
        DataSettings(name="folder", path=tmp_path, clip_s=0.5), "audio", sample_rate=rate
    )
    whole = soxr.resample(sound, file_rate, rate)
    starts = (data.examples["start_s"] * rate).round().astype(int)
    expected = np.stack([whole[start : start + rate // 2] for start in starts])
    expected -= expected.mean(1, keepdims=True)
    assert len(expected) == 5
    # The resampler rings at the file's end, where soxr alone has left the DC offset in.
    np.testing.assert_allclose(data.read(range(4)), expected[:4], atol=1e-5)
    np.testing.assert_allclose(data.read([4])[0], expected[4], atol=2e-3)
