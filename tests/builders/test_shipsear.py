import collections
import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import write_noise
from tfds_builders import Shipsear, shipsear
from uatr_jax.config import DataSettings
from uatr_jax.data import loading, splits


@given(st.integers(6, 96), st.sampled_from(["", "Motorboat_", "Ocean liner_"]), st.text("ñE1_"))
def test_the_id_is_the_number_before_the_first_double_underscore(number, prefix, rest):
    assert shipsear.recording_id(f"{prefix}{number}__{rest}.wav") == number


def test_classes_and_vessels_come_from_the_id_whatever_the_layout(tmp_path):
    expected = {
        "6__10_07_13_marDeCangas_Entra.wav": ("passenger_ferries", "vessel 4"),
        "A/Passengers_60__23_07_13_H3_MarDeCangas_LLEGA.WAV": ("passenger_ferries", "vessel 4"),
        "73__pesq.wav": ("work_boats", "recording 73"),
        "74__pesq.wav": ("work_boats", "recording 74"),
        "E/85__E__1L.wav": ("ambient_noise", "recording 85"),
    }
    for name in [*expected, "44__none.wav"]:
        write_noise(tmp_path / name)
    builder = Shipsear(path=tmp_path, clip_s=1)
    assert {e.recording.source: (e.recording.label, e.group) for e in builder.entries} == expected
    assert list(builder.catalog.left_out.values()) == [["44__none.wav"]]


@pytest.mark.real_data
def test_a_skeleton_of_the_full_set_splits_by_vessel(real_data, tmp_path):
    with (real_data / "lists/shipsear_recordings.csv").open() as lines:
        listed = {row["filename"]: row for row in csv.DictReader(lines)}
    for name in listed:
        write_noise(tmp_path / name)
    data = DataSettings(name="shipsear", path=tmp_path, clip_s=1, folds=5)
    table = splits.make(loading.load(data, "audio", sample_rate=8000), data).table
    letters = collections.Counter(
        (listed[row.source]["class"], row.label) for row in table.itertuples()
    )
    assert (len(table), len(letters)) == (90, 5)
    ferries = table[table["label"] == "passenger_ferries"]
    assert (len(ferries), ferries["group"].nunique()) == (30, 7)
    assert table[table["label"] == "ambient_noise"]["group"].nunique() == 12
    assert (table.groupby("part")["label"].nunique() == 5).all()


def test_the_cnn_lstm_papers_choice_of_recordings(tmp_path):
    for number in range(6, 97):
        write_noise(tmp_path / f"{number}__x.wav", rate=1000)
    builder = Shipsear(path=tmp_path, clip_s=1, selection="cnn_lstm")
    labels = {entry.recording.source: entry.recording.label for entry in builder.entries}
    assert len(labels) == 17 + 15 + 16 + 10 + 12 - 1  # Table 2's rows, which list 52 twice.
    assert labels["52__x.wav"] == "small_boats"
    assert "7__x.wav" not in labels
