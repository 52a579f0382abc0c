"""A JSON file that is one object gives the rows that it holds, or an error that names the option."""

import json

import pandas as pd
import pytest

import snapshot
from snapshot._write.sources.formats import decoding
from tests.write.sources.reading import read, write

ROWS = [{"n": 1, "text": "a"}, {"n": 2, "text": None}, {"n": 3, "text": "c"}]


def document(tmp_path, value, **options):
    return write(tmp_path / "a.json", json.dumps(value, **options))


@pytest.mark.parametrize("orient", [None, "records", "columns", "index", "split", "table"])
@pytest.mark.parametrize("indent", [0, 2])
@pytest.mark.parametrize("rows", [ROWS, ROWS[:1]], ids=len)
def test_every_orient_of_a_frame(tmp_path, orient, indent, rows):
    assert read(write(tmp_path / "a.json", pd.DataFrame(rows).to_json(orient=orient, indent=indent))) == rows


def test_values_and_series(tmp_path):
    assert read(write(tmp_path / "a.json", pd.DataFrame(ROWS).to_json(orient="values")))[0] == [1, "a"]
    for orient in ("index", "split"):
        assert read(write(tmp_path / "a.json", pd.Series([5, 6]).to_json(orient=orient))) == [5, 6]


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
@pytest.mark.parametrize("index", [list("xyz"), ["7", "3", "9"]])
def test_an_index_of_labels_is_a_column(tmp_path, orient, index):
    path = write(tmp_path / "a.json", pd.DataFrame(ROWS, index).to_json(orient=orient))
    if orient in ("columns", "index"):
        with pytest.raises(snapshot.InputError, match=r'orient="columns".*orient="index".*orient="row"'):
            read(path)
    assert read(path, orient=orient) == [{"index": label, **row} for label, row in zip(index, ROWS, strict=True)]


def test_lists_of_one_length_may_be_columns(tmp_path):
    path = document(tmp_path, columns := pd.DataFrame(ROWS[::2]).to_dict("list"))
    with pytest.raises(snapshot.InputError, match='orient="columns"'):
        read(path)
    assert (read(path, orient="columns"), read(path, orient="row")) == (ROWS[::2], [columns])
    with pytest.raises(snapshot.InputError, match="not laid out"):
        read(path, orient="split")


@pytest.mark.parametrize(
    ("value", "field"),
    [({"version": 1, "data": ROWS, "more": [1]}, "data"), ({"a": {"b.c": ROWS}, "z": {}}, "a.b.c")],
)
@pytest.mark.parametrize("indent", [None, 1])
def test_rows_under_a_key(tmp_path, monkeypatch, value, field, indent):
    monkeypatch.setattr(decoding, "PIECE_BYTES", 7)
    path = document(tmp_path, value, indent=indent)
    with pytest.raises(snapshot.InputError, match=rf'field="{field}".*orient="row"'):
        read(path)
    assert (read(path, field=field), read(path, orient="row")) == (ROWS, [value])
    with pytest.raises(snapshot.InputError, match="and not 'rows'"):
        read(path, field="rows")
    for length in range(1, path.stat().st_size, 3):
        with pytest.raises(snapshot.InputError):
            read(write(tmp_path / "b.json", path.read_bytes()[:length]), field=field)


def test_the_rows_under_a_key_may_be_past_the_limit_together(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "PIECE_BYTES", 100)
    path = document(tmp_path, {"data": ROWS * 1000})
    with pytest.raises(snapshot.InputError, match=r"longer than the limit.*field="):
        read(path, max_line_bytes=1000)
    assert read(path, field="data", max_line_bytes=1000) == ROWS * 1000


@pytest.mark.parametrize("row", [{}, {"id": 1, "tags": ["a"], "box": {"x": 1}}, {"a": {"x": 1}, "b": {"y": 2}}])
def test_a_record_is_one_row(tmp_path, row):
    assert read(document(tmp_path, row)) == [row]


def test_several_objects_are_rows_whatever_they_hold(tmp_path):
    path = write(tmp_path / "a.json", json.dumps({"data": ROWS}, indent=1) * 2)
    assert (read(path), read(path, field="data")) == ([{"data": ROWS}] * 2, ROWS * 2)


@pytest.mark.parametrize(
    "record",
    [
        {"id": 1, "messages": [{"role": "user"}, {"role": "assistant"}]},
        {"tokens": ["a", "b"], "tags": [0, 1]},
        {"id": 1, "data": [0.5, 1.5]},
        {"left": {"x": 1}, "right": {"x": 2}},
    ],
)
def test_files_of_one_record_each(tmp_path, record):
    for name in "ab":
        write(tmp_path / f"{name}.json", json.dumps(record))
    assert read(tmp_path) == [record] * 2


def test_files_that_each_hold_rows(tmp_path):
    for name in "ab":
        write(tmp_path / f"{name}.json", json.dumps({"version": 1, "data": ROWS}))
    with pytest.raises(snapshot.InputError, match="field"):
        read(tmp_path)
