import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from uatr_jax import UatrError
from uatr_jax.io import tables

COLUMNS = [("path", "file"), ("label",)]
CELL = st.text("ab ñ船=+-@',;\"\n", min_size=1).map(str.strip).filter(bool)


def read(path):
    return [row for _, row in tables.read_table(path, COLUMNS)]


@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=5))
def test_any_text_survives_a_round_trip_and_is_never_a_formula(tmp_path, rows):
    tables.write_table(path := tmp_path / "a.csv", ["path", "label"], rows)
    assert [(row["path"], row["label"]) for row in read(path)] == rows
    with path.open(newline="", encoding="utf-8") as lines:
        assert not any(cell.startswith(tuple("=+-@")) for row in csv.reader(lines) for cell in row)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffpath,label\r\na.wav,NA\r\n",
        "Label;File;\n;;\nNA;a.wav;\n\n",
        "path\tlabel\tnotes\na.wav\tNA\tfine, really",
        'My recordings\n\n Path , label\n "a.wav", NA \n',
        "sep=;\npath;label\ra.wav;NA\rpath;label\r",
    ],
)
def test_a_file_saved_by_a_spreadsheet_reads_as_a_clean_one(tmp_path, text):
    (path := tmp_path / "a.csv").write_bytes(text.encode())
    assert read(path) == [{"path": "a.wav", "label": "NA"}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a.wav,tug\n", "header row with the columns 'path' and 'label'"),
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer, not a table"),
        (b"path,label\na,b.wav,tug\n", "line 2: more cells"),
        (b"path,label,label\na.wav,tug,cargo\n", "two columns named 'label'"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_cause(tmp_path, content, message):
    (path := tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(UatrError, match=message):
        read(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("label", ["remolcador pequeño", "Ærø", "ÅÄÖ", "5° œuvre"])
def test_each_of_excels_encodings_gives_the_same_names(tmp_path, encoding, label):
    (path := tmp_path / "a.csv").write_text(f"path\tlabel\na.wav\t{label}\n", encoding=encoding)
    assert read(path) == [{"path": "a.wav", "label": label}]


def test_a_workbook_is_told_to_be_saved_as_csv(tmp_path):
    (path := tmp_path / "labels.xlsx").write_bytes(b"PK\3\4")
    with pytest.raises(UatrError, match="Save it as CSV"):
        read(path)


def test_seconds_are_read_in_any_locale_unless_they_are_ambiguous():
    for text in ("1250.25", "1250,25 s", "1,250.25", "1.250,25", "1\xa0250,25", "1.25025E+03"):
        assert tables.parse_seconds(text) == 1250.25
    for text in ("1,250", "1.250.25", "0:05", "-1", "nan", "5 ms", ""):
        assert tables.parse_seconds(text) is None


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["5,5", "1.250"], 1250),
        (["5,5", "1,250"], 1.25),
        (["5.5", "1,250"], 1250),
        (["5", "1.250"], 1.25),
    ],
)
def test_a_tables_other_numbers_tell_thousands_from_decimals(cells, expected):
    assert tables.parse_seconds(cells[1], tables.decimal_mark(cells)) == expected
