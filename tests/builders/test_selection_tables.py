"""Raven's and Audacity's files, row by row, against crowsetta and against what was written."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfds_builders.selection_tables import RavenTable, is_audacity, is_raven, read_audacity
from uatr_jax import UatrError

HEADER = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)"
ROWS = st.lists(
    st.tuples(
        st.integers(0, 10**10),
        st.integers(0, 10**8),
        st.sampled_from(["tug", "Niño", "", "ferry;tug", "fish, small", '12" gun', '"odd', "7"]),
    ).map(lambda row: (row[0] / 10**6, (row[0] + row[1]) / 10**6, row[2])),
    max_size=6,
)
SAVED = st.tuples(
    st.sampled_from(".,"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)


def read_raven(path, label_column=""):
    table = RavenTable(path, label_column)
    return table.selections(table.label_heading(table.candidates))


def outline(selections):
    return [(one.start_s, one.end_s, one.label) for one in selections]


def times(row, mark="."):
    return f"{row[0]:.6f}\t{row[1]:.6f}".replace(".", mark)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "a.txt"


@settings(max_examples=50)
@given(ROWS, SAVED)
def test_a_raven_table_reads_as_it_was_written(path, rows, saved):
    mark, newline, encoding = saved
    lines = [f"1\tWaveform 1\t1\t{times(row, mark)}\t0\t90\t{row[2]}\tnote" for row in rows]
    path.write_bytes(newline.join([HEADER + "\tAnnotation\tNotes", *lines]).encode(encoding))
    assert is_raven(path) and not is_audacity(path)
    assert outline(read_raven(path)) == rows


@settings(max_examples=50)
@given(
    ROWS.filter(lambda rows: rows and all(row[2] != '"odd' for row in rows[-1:])),
    SAVED,
    st.booleans(),
)
def test_audacity_labels_read_as_they_were_written(path, rows, saved, has_frequencies):
    mark, newline, encoding = saved
    below = f"{newline}\\\t{times((100, 900), mark)}" * has_frequencies
    text = "".join(f"{times(row, mark)}\t{row[2]}{below}{newline}" for row in rows)
    path.write_bytes(text.encode(encoding))
    assert is_audacity(path) and not is_raven(path)
    assert outline(read_audacity(path)) == rows


def test_crowsetta_reads_the_same(path):
    crowsetta = pytest.importorskip("crowsetta")
    rows = [(1.25, 2.5, "tug"), (2.0, 70.125, "ferry")]
    lines = [f"1\tSpectrogram 1\t1\t{times(row)}\t0.0\t90.0\t{row[2]}" for row in rows]
    path.write_text("\n".join([HEADER + "\tAnnotation", *lines]))
    boxes = crowsetta.formats.bbox.Raven.from_file(path).to_bbox()
    assert outline(read_raven(path)) == [(box.onset, box.offset, box.label) for box in boxes]
    path.write_text("".join(f"{times(row)}\t{row[2]}\n\\\t0.000000\t90.000000\n" for row in rows))
    boxes = crowsetta.formats.bbox.AudBBox.from_file(path).to_bbox()
    assert outline(read_audacity(path)) == [(box.onset, box.offset, box.label) for box in boxes]


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "rows", "commonest"), [("676", 773, "fish"), ("7817", 10, "CE"), ("FS", 14, "FS")]
)
def test_published_tables_are_read_without_a_key(real_data, name, rows, commonest):
    [table] = (real_data / "raven").glob(f"{name}*.txt")
    labels = [one.label for one in read_raven(table)]
    assert (len(labels), max(labels, key=labels.count)) == (rows, commonest)


@pytest.mark.parametrize(
    ("headings", "cells", "asked", "label"),
    [
        ("Peak Freq (Hz)\tSound type\tComments", "38.1\ttug\tloud", "", "tug"),
        ("Annotation\tSpecies\tVessel", "\ttug\tRaven", "", "tug"),
        ("Class\tSound type", "tug\tidle", "", "tug"),
        ("Class\tSound type", "tug\tidle", "sound_type", "idle"),
        ("Vessel", "tug", "vessel", "tug"),
        ("Notes", "loud", "", ""),
    ],
)
def test_the_column_of_labels_is_found_or_named(path, headings, cells, asked, label):
    path.write_text(f"{HEADER}\t{headings}\n1\tWaveform 1\t1\t1\t2\t0\t90\t{cells}\n")
    assert outline(read_raven(path, asked)) == [(1, 2, label)]


@pytest.mark.parametrize(
    ("row", "asked", "message"),
    [
        ("1\t2", "", "any of the columns Species, Call.*label_column='Species'"),
        ("1\t2", "Kind", "no column 'Kind'.*Species, Call"),
        ("3\t2", "Call", "line 2: it ends at 2 s"),
        ("0:01\t0:02", "Call", "line 2: '0:01' is not plainly"),
        ("-1\t2", "Call", "line 2: '-1' is not plainly"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(path, row, asked, message):
    path.write_text(f"{HEADER}\tSpecies\tCall\n1\tWaveform 1\t1\t{row}\t0\t90\tcod\tgrunt\n")
    with pytest.raises(UatrError, match=message):
        read_raven(path, asked)
