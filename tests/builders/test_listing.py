"""CSV files of recordings, and class folders, as people type them."""

import pytest

from tfds_builders import Folder, ImageFolder
from tfds_builders.catalog import Catalog, Span
from tfds_builders.listing import read_listing
from uatr_jax import UatrError
from uatr_jax.config import DataSettings


@pytest.fixture
def listed(tmp_path):
    def listed(*lines, literal=False):
        (tmp_path / "list.csv").write_text("\n".join(lines))
        return read_listing(tmp_path / "list.csv", Catalog(tmp_path, "recording", literal=literal))

    return listed


def in_folders(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return Folder.list_recordings(root, DataSettings())


@pytest.mark.parametrize("heading", ["mmsi", "vessel_name", "Ship Name", "VesselID", "IMO"])
@pytest.mark.parametrize(
    "spellings",
    [
        ["3160001", "3160001.0", '"3,160,001"', '"3160001,00"', "003160001"],
        ["Sea Star-2", "sea_star 2", "SEA  STAR - 2"],
    ],
)
def test_a_vessel_is_one_group_however_it_is_typed(listed, heading, spellings):
    rows = [f"{number}.wav,tug,{name}" for number, name in enumerate([*spellings, "3160010"])]
    groups = [one.groups for one in listed(f"path,label,{heading}", *rows).recordings]
    assert groups == [(spellings[0],)] * len(spellings) + [("3160010",)]


def test_ignored_columns_are_named(listed):
    catalog = listed(
        "path,label,Hull,start_time,duration,part", "a.wav,tug,7,2024-03-01 10:00,60,test"
    )
    assert catalog.describe_left_out() == [
        "The parts in list.csv count only if it is data.split too",
        "Ignored columns of list.csv: Hull, start_time, duration",
    ]
    assert not catalog.recordings[0].spans


@pytest.mark.parametrize("label", ["tug|ferry", '"tug, ferry"', "Tug+ferry", '"[0, 1]"', "0 1"])
def test_several_labels_without_semicolons_are_refused(listed, label):
    with pytest.raises(UatrError, match=r"line 4: .* reads as several labels"):
        listed("path,label", "a.wav,tug", "b.wav,ferry", f"c.wav,{label}")


def test_a_name_with_punctuation_is_one_class_and_so_is_a_number_with_a_point(listed):
    labels = ["tug", "tug/tow", '"cargo, general"', "1", "1.0", "1.5"]
    catalog = listed("path,label", *(f"{n}.wav,{label}" for n, label in enumerate(labels)))
    expected = ["tug", "tug/tow", "cargo, general", "1", "1", "1.5"]
    assert [one.label for one in catalog.recordings] == expected


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        ("start_s,end_s", "5,12.5"),
        ("Begin Time (s),End Time (s)", '"5,0","12,50"'),
        ("onset,offset", "5.000,1.25e1"),
        ("offset,duration", "5,7.5"),
    ],
)
def test_times_become_spans(listed, headings, cells):
    [recording] = listed(f"path,label,{headings}", f"a.wav,tug,{cells}").recordings
    assert recording.spans == (Span(5, 12.5, "tug"),)


def test_a_file_may_have_several_spans_labels_and_vessels(listed):
    rows = ["a.wav,ferry,20,30,B", "a.wav,tug,0,8,A", "a.wav,tug,6,12,A", "a.wav,tug,40,,A"]
    catalog = listed("path,label,start,end,vessel", *rows, "b.wav,tug,,,A")
    catalog.choose_classes(DataSettings(rename={"tug": "workboat"}))
    timed, whole = catalog.recordings
    assert timed.spans == (
        Span(0, 8, "workboat"),
        Span(6, 12, "workboat"),
        Span(20, 30, "ferry"),
        Span(40, None, "workboat"),
    )
    assert (timed.groups, whole.spans) == (("A", "B"), ())


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["start_s,end_s", "a.wav,tug,10,5"], "line 2: it ends at 5 s"),
        (["start_s,end_s", "a.wav,tug,0:05,0:10"], "line 2: '0:05' is not plainly"),
        (["start_s,end_s", 'a.wav,tug,5,"1,250"'], "'1,250' is not plainly"),
        (["start_s,end_s", "a.wav,tug,0,6", "a.wav,tug,,"], "times in only one"),
        (["start_s,end_s", "a.wav,tug,,6"], "an end but no start"),
        (["start_ms,end_ms", "a.wav,tug,0,600"], "'start_ms' in seconds"),
        (["mmsi", "a.wav,tug,3.16E+08"], "line 2: a spreadsheet has rounded"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_line(listed, lines, message):
    with pytest.raises(UatrError, match=message):
        listed(f"path,label,{lines[0]}", *lines[1:])


def test_a_literal_reading_takes_cells_as_they_are(listed):
    catalog = listed("path,label,mmsi,start_s", "a.wav,0;1,7,5", "b.wav,0,7.0,5", literal=True)
    read = [(one.label, one.groups, one.spans) for one in catalog.recordings]
    assert read == [("0;1", ("7",), ()), ("0", ("7.0",), ())]


def test_folders_that_differ_only_in_case_are_one_vessel(tmp_path):
    names = ["Tug/tug-0/a.wav", "tug/Tug 0/b.wav", "tug/tug-0/c.wav", "tug/tug-1/d.wav"]
    catalog = in_folders(tmp_path, *names)
    assert [one.groups for one in catalog.recordings] == [("Tug/tug-0",)] * 3 + [("tug/tug-1",)]


def test_loose_files_are_of_unknown_vessels_once_others_have_subfolders(tmp_path):
    assert all(
        one.identified for one in in_folders(tmp_path, "tug/a.wav", "ferry/b.wav").recordings
    )
    catalog = in_folders(tmp_path, "tug/raven/c.wav")
    assert catalog.unit == "subfolder"
    assert [one.source for one in catalog.recordings if one.identified] == ["tug/raven/c.wav"]


def test_flags_are_summarised(tmp_path):
    catalog = Catalog(tmp_path, "recording", flagged={"a.wav": ["it is cut off"], "b.wav": []})
    assert catalog.describe_left_out() == ["Flagged (1): a.wav (it is cut off)"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "Selection\tView\tBegin Time (s)\n", "a Raven selection table"),
        ("a.json", '{"shapes": [], "imagePath": ""}', "holds LabelMe annotations"),
        ("a.csv", "filename,class,xmin,ymin,xmax,ymax\n", "has boxes"),
    ],
)
def test_another_tools_file_as_the_path_is_refused_by_name(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UatrError, match=message):
        ImageFolder(path=tmp_path / name)
