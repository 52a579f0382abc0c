import gzip
import json
import os
import threading

import pytest

import snapshot
from snapshot._write.sources.formats import decoding
from snapshot._write.sources.source import BadItem
from tests.write.sources.reading import items, items_in_steps, json_lines, plan, read, saved, write

ROWS = [{"id": 12345678 * i, "text": 'é], "\\', "x": -1.5e-7, "ok": True} for i in range(4)]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(ROWS).encode(),
        json.dumps(ROWS, indent=2, ensure_ascii=False).encode("utf-8-sig"),
        json.dumps(ROWS, indent=2).encode("utf-16"),
        gzip.compress(json.dumps(ROWS).encode()),
        json_lines(ROWS).encode(),
        "".join(json.dumps(row, indent=2) for row in ROWS).encode(),
    ],
    ids=["one line", "indented", "utf-16", "gzip", "lines", "values in a row"],
)
def test_the_forms_of_a_json_file(tmp_path, content):
    path = write(tmp_path / "a.json", content)
    assert items_in_steps(plan(path), 40) == ROWS
    assert list(saved(tmp_path, path)) == ROWS


@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_a_value_may_be_cut_anywhere_between_reads(tmp_path, monkeypatch, size):
    monkeypatch.setattr(decoding, "PIECE_BYTES", size)
    values = [*ROWS, 1234567890123456789012345, -1.25e100, None, float("-inf"), "\U0001f600" * 20]
    assert read(write(tmp_path / "a.json", json.dumps(values))) == values


@pytest.mark.parametrize(
    ("content", "rows"), [("[ ]", []), ("", []), ('{"a":\n1}', [{"a": 1}]), ("[1]\n[2]", [[1], [2]])]
)
def test_small_json_files(tmp_path, content, rows):
    assert read(write(tmp_path / "a.json", content)) == rows


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("[\n1,\n2", "Line 3 .* cut off"),
        ('[\n1,\n{"a": "b', "Line 3 .* cut off"),
        ("[\n1\n2]", "Line 3 .*Expecting ','"),
        ("[\n1,\n]", "Line 3 .* not valid JSON"),
        ("[\n1]\n[2]", 'Line 3 .* format="jsonl"'),
        ('[\n1,\n"café"]', "Line 3 .* not UTF-8"),
        ("[" * 100_000, "more than 50 deep"),
    ],
    ids=range(7),
)
def test_bad_json_files(tmp_path, content, problem):
    with pytest.raises(snapshot.InputError, match=problem):
        read(write(tmp_path / "a.json", content.encode("cp1252")))


@pytest.mark.parametrize("row", [{"a": [{"a": 1}, {"a": 2}]}, {"a": ', {"a'}, [[1], [2]], "a, ", 1.5])
def test_elements_that_look_alike_inside_and_out(tmp_path, monkeypatch, row):
    monkeypatch.setattr(decoding, "PIECE_BYTES", 101)
    assert read(write(tmp_path / "a.json", json.dumps([row] * 100))) == [row] * 100


def test_an_element_past_the_limit_is_refused(tmp_path):
    with pytest.raises(snapshot.InputError, match="longer than the limit"):
        read(write(tmp_path / "a.json", json.dumps(["x" * 5_000_000])), max_line_bytes=1000)


def test_an_array_named_jsonl_points_to_the_format(tmp_path):
    with pytest.raises(snapshot.InputError, match="--input-format json"):
        read(write(tmp_path / "a.jsonl", json.dumps(ROWS, indent=1)))


def test_text_keeps_blank_lines_and_spaces(tmp_path):
    path = write(tmp_path / "a.txt", "\ufeffone\r\n\n two\u2028 \nlast")
    rows = [{"text": text} for text in ["one", "", " two\u2028 ", "last"]]
    assert items_in_steps(plan(path), 1) == rows
    assert list(saved(tmp_path, path)) == rows


def test_text_in_another_encoding(tmp_path):
    path = write(tmp_path / "a.txt", "one\ncafé €\nthree\n".encode("cp1252"))
    one, bad, three = items(plan(path))
    assert (one, type(bad), three) == ({"text": "one"}, BadItem, {"text": "three"})
    assert "Line 2" in str(bad.error)
    assert items_in_steps(plan(path, encoding="Windows-1252"), 3)[1] == {"text": "café €"}
    with pytest.raises(snapshot.InputError, match=r"Line 2 .* not ascii"):
        read(path, encoding="ascii")


def test_the_option_counts_unless_there_is_a_mark(tmp_path):
    path = write(tmp_path / "a.txt", "one\ntwo\n".encode("utf-16-le"))
    assert read(path, encoding="utf-16-le") == [{"text": "one"}, {"text": "two"}]
    for encoding in ("utf-16", "utf-8-sig"):
        assert read(write(path, "é".encode(encoding)), encoding="cp1252") == [{"text": "é"}]
    with pytest.raises(snapshot.InvalidArgumentError, match="iconv"):
        read(path, encoding="utf-32")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("end", ["\r", "\n", "\r\n"])
@pytest.mark.parametrize("first", ["上", "x" * 70_000], ids=["a line feed's byte", "long"])
def test_every_line_end_in_files_and_pipes(tmp_path, encoding, end, first):
    lines = [first, "不", "", "last", ""]
    content = "".join(line + end for line in lines).encode(encoding)
    rows = [{"text": line} for line in lines]
    assert items_in_steps(plan(write(tmp_path / "a.txt", content)), 30_000) == rows
    os.mkfifo(pipe := tmp_path / "pipe.txt")
    threading.Thread(target=pipe.write_bytes, args=[content], daemon=True).start()
    assert read(pipe) == rows


def test_a_carriage_return_among_line_feeds_is_text(tmp_path, capsys):
    assert read(write(tmp_path / "a.txt", "one\n10%\r20%\n")) == [{"text": "one"}, {"text": "10%\r20%"}]
    assert "Line 2" in capsys.readouterr().err


def test_a_comma_after_the_last_element_is_named(tmp_path):
    with pytest.raises(snapshot.InputError, match="a comma follows the last element"):
        read(write(tmp_path / "a.json", '[{"a": 1}, {"a": 2},\n]'))


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
@pytest.mark.parametrize("encoding", ["utf-32", "utf-32-be", "utf-16-le", "utf-16-be"])
def test_wide_characters_give_no_rows_with_nuls(tmp_path, name, encoding):
    path = write(tmp_path / name, "text,label\none,two\n".encode(encoding))
    with pytest.raises(snapshot.InputError, match="encoding"):
        snapshot.save(path, tmp_path / "out", max_errors=9)


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_json_in_wide_characters_names_the_option(tmp_path, name):
    with pytest.raises(snapshot.InputError, match="--encoding"):
        read(write(tmp_path / name, '{"a": 1}\n'.encode("utf-16-le")))


def test_a_nul_that_is_meant(tmp_path):
    assert read(write(tmp_path / "a.txt", "a\0b\n"), encoding="utf-8") == [{"text": "a\0b"}]
