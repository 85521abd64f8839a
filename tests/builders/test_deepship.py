import collections
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import write_noise
from tfds_builders import Deepship, deepship
from uatr_jax import UatrError

METAFILE = (
    "1,80,ALPHA ,20170101,010101,9,1-2,\r\n\r\n"
    "1,80,BRAVO,20170101,020202,3,1-2,\t\r\n"
    "2,80,CHARLIE,20170101,030303,7,1-2,\r\n"
    "3,80,DELTA,20170102,040404,99,1-2,\r\n"
    "4,80,ALPHA,20170103,050505,9,1-2,\r\n"
    "5,80,ECHO,20170103,060606,9,1-2,\r\n"
    "6,80,FOXTROT,20160509,123109,9,1-2,\r\n"
)


def groups(root):
    return {entry.recording.source: entry.group for entry in Deepship(path=root, clip_s=1).entries}


def test_ships_are_matched_by_time_then_duration_then_day_and_never_by_id(tmp_path):
    expected = {
        "Tanker/20170101-1/010101.wav": (3, "ALPHA + ECHO"),  # By time, though BRAVO lasts 3 s.
        "Tanker/20170101a-2/2.wav": (3, "BRAVO"),
        "Tanker/20170102-4/4.wav": (1, "DELTA"),
        "Tanker/20170103-5/5.wav": (1, "ALPHA + ECHO"),  # Either, so the two stay together.
        "Tanker/20170104-6/6.wav": (1, "unknown Tanker on 20170104"),
        "Tanker/1.wav": (1, "FOXTROT"),  # The sample's layout, dated by the package's table.
    }
    for name, (seconds, _) in expected.items():
        write_noise(tmp_path / name, seconds)
    (tmp_path / "Tanker/tanker-metafile").write_text(METAFILE)
    assert groups(tmp_path) == {name: group for name, (_, group) in expected.items()}


def test_a_partial_copy_without_metafiles_is_grouped_by_day_and_says_so(tmp_path):
    for name in (
        "Passenger/20170101-1/1.wav",
        "Passenger/20170101a-2/2.wav",
        "Tug/3.wav",
        "Tug/x.wav",
    ):
        write_noise(tmp_path / "DeepShip-main" / name)
    builder = Deepship(path=tmp_path, clip_s=1)
    assert builder.classes == ["Passengership", "Tug"]
    assert builder.catalog.unit == "recording day"
    assert len({entry.group for entry in builder.entries}) == 2
    assert builder.catalog.left_out["classes without recordings"] == ["Cargo", "Tanker"]
    assert builder.catalog.left_out["not named as DeepShip's recordings are"] == [
        "DeepShip-main/Tug/x.wav"
    ]


@given(
    st.lists(
        st.tuples(st.sampled_from(["QUEEN OF", "V2V", "M/T X"]), st.integers(0, 235959)), min_size=1
    ),
    st.sampled_from([",", ";", "\t"]),
    st.sampled_from(["\n", "\r\n", ",\r\n\r\n"]),
    st.sampled_from(["", "\ufeff", "id,type,name,date,time,seconds\n"]),
)
def test_metafiles_parse_however_they_were_saved(tmp_path, rows, separator, ending, start):
    text = "".join(f"1,60, {ship.lower()} ,20160505,{time},37,1-2{ending}" for ship, time in rows)
    (path := tmp_path / "metafile").write_bytes((start + text).replace(",", separator).encode())
    assert deepship.read_metafile(path) == [
        (ship, "20160505", f"{time:06}", 37) for ship, time in rows
    ]


def test_a_spoilt_metafile_is_refused_because_ignoring_it_would_leak(tmp_path):
    (path := tmp_path / "metafile").write_text(METAFILE + "7,80,GOLF,2017-01-01,1,1\n")
    with pytest.raises(UatrError, match="line 9: expected"):
        deepship.read_metafile(path)
    path.write_text("")
    with pytest.raises(UatrError, match="lists no ships"):
        deepship.read_metafile(path)


def test_a_folder_of_something_else_says_what_was_expected(tmp_path):
    write_noise(tmp_path / "whales/1.wav")
    with pytest.raises(UatrError, match=r"Expected <Class>/<N>\.wav"):
        Deepship(path=tmp_path)


@pytest.mark.real_data
def test_every_recording_of_the_real_sample_has_one_ship(real_data):
    found = groups(real_data / "deepship")
    assert len(found) == 21
    assert not any("+" in group or "unknown" in group for group in found.values())
    assert found["Tanker/33.wav"] == found["Tanker/47.wav"] == "KIRKEHOLMEN"


@pytest.mark.real_data
def test_a_skeleton_of_the_full_set_keeps_every_ship_in_one_group(real_data, tmp_path):
    names = [
        name for path in real_data.glob("lists/deepship*") for name in path.read_text().split()
    ]
    for name in names:
        write_noise(tmp_path / name, rate=1000)
    ships = {}
    for metafile in real_data.glob("deepship/*/*metafile"):
        shutil.copy(metafile, tmp_path / "DeepShip" / metafile.parent.name)
        for ship, date, time in re.findall(r",([^,]+),(\d{8}),(\d{6}),", metafile.read_text()):
            ships[metafile.parent.name, date, time] = ship.strip()
    found, groups_of_ship = groups(tmp_path), collections.defaultdict(list)
    for name in names:
        _, label, folder, file = name.split("/")
        if ship := ships.get((label, folder[:8], file[:-4])):
            groups_of_ship[ship].append(found[name])
    assert len(found) == 609
    assert sum(map(len, groups_of_ship.values())) == 498
    assert all(len(set(own)) == 1 for own in groups_of_ship.values())
    assert sum(group.startswith("unknown") for group in found.values()) == 11


def test_shared_dates_keeps_the_months_in_which_every_class_was_recorded(tmp_path):
    names = ["Tanker/20170101-1", "Tanker/20171103-2", "Tug/20171130-1", "Tug/20181101-2"]
    for name in names:
        write_noise(tmp_path / name / "1.wav")
    builder = Deepship(path=tmp_path, clip_s=1, selection="shared_dates")
    assert [entry.recording.source for entry in builder.entries] == [
        f"{n}/1.wav" for n in names[1:3]
    ]
