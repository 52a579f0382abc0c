import bz2
import gzip
import json
import lzma
import math
import random

import pyarrow as pa
import pytest
import zstandard

import snapshot
from snapshot._format.encode import encode_rows
from snapshot._format.rules import Rules
from snapshot._write.sources.input_file import InputFile
from snapshot._write.sources.source import At, BadItem
from tests.write.sources.reading import (
    SHARED,
    items,
    items_in_steps,
    json_lines,
    needs_shared,
    plan,
    read,
    saved,
    write,
)

ROWS = [{"id": i, "text": f"café\u2028{i}"} for i in range(5)]
CLEAN = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
CODECS = {"gz": gzip.compress, "zst": zstandard.compress, "bz2": bz2.compress, "xz": lzma.compress}


@needs_shared
def test_gsm8k_comes_back_from_two_workers(tmp_path):
    path = SHARED / "gsm8k" / "test.jsonl"
    assert list(saved(tmp_path, path, workers=2)) == list(map(json.loads, path.read_bytes().splitlines()))


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        ("\n \n" + CLEAN.replace("\n", "\n\n")).encode(),
        CLEAN.rstrip().encode(),
        CLEAN.encode("utf-16"),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        CLEAN.replace("\n", "\n\ufeff").encode(),
        gzip.compress(CLEAN.encode()),
    ],
    ids=["bom", "crlf", "cr", "blank lines", "no last newline", "utf-16", "utf-16-be", "joined", "gzip unnamed"],
)
def test_untidy_files_read_like_a_clean_one_wherever_they_are_cut(tmp_path, content):
    source = plan(write(tmp_path / "a.JSONL", content))
    for step in (1, 7, source.units):
        assert items_in_steps(source, step) == ROWS


@pytest.mark.parametrize("suffix", CODECS)
def test_compressed_files_with_several_members(tmp_path, suffix):
    path = write(tmp_path / f"a.jsonl.{suffix}", CODECS[suffix](CLEAN.encode()) * 2)
    assert items_in_steps(plan(path), 50) == ROWS * 2


@pytest.mark.parametrize("suffix", CODECS)
def test_a_cut_off_file_is_an_error_with_its_line(tmp_path, suffix):
    whole = CODECS[suffix](json_lines({"id": i} for i in range(3000)).encode())
    for length in (len(whole) // 2, len(whole) - 2):
        with pytest.raises(snapshot.InputError, match=rf"a.jsonl.{suffix} is cut off or damaged after line \d+"):
            read(write(tmp_path / f"a.jsonl.{suffix}", whole[:length]))


def test_max_errors_does_not_excuse_a_cut_off_gzip(tmp_path):
    path = write(tmp_path / "a.jsonl.gz", gzip.compress(CLEAN.encode())[:-8])
    with pytest.raises(snapshot.InputError, match="after line 5"):
        saved(tmp_path, path, max_errors=10)


@pytest.mark.parametrize("empty", [None, []])
def test_a_field_that_is_empty_for_200000_rows_widens(tmp_path, empty):
    path = write(tmp_path / "a.jsonl", json_lines([{"a": empty}]) * 200_000 + json_lines([{"a": [1, 2]}]))
    dataset = saved(tmp_path, path)
    assert (len(dataset), dataset[0], dataset[200_000]) == (200_001, {"a": empty}, {"a": [1, 2]})


@pytest.mark.parametrize("apart", [1, 30_000])
def test_a_field_of_unlike_values_comes_back_unchanged(tmp_path, apart):
    rows = [{"a": 1}] * apart + [{"a": "one"}, {"a": [1, {"b": None}]}, {"a": 2.5}]
    path = write(tmp_path / "a.jsonl", json_lines(rows))
    assert repr(list(saved(tmp_path, path, chunk_bytes="32KiB"))) == repr(rows)


def test_values_that_readers_like_to_change(tmp_path):
    row = {"day": "2020-01-01", "id": 2**64 - 1, "empty": {}}
    assert list(saved(tmp_path, write(tmp_path / "a.jsonl", json_lines([row] * 2000)))) == [row] * 2000
    (found,) = saved(tmp_path, write(tmp_path / "b.jsonl", '{"a": NaN, "b": -Infinity, "c": 1' + "0" * 30 + "}"))
    assert math.isnan(found["a"])
    assert (found["b"], found["c"]) == (-math.inf, 10**30)


def test_objects_used_as_maps_do_not_become_columns(tmp_path):
    rows = [{"id": i, "counts": {f"word{i}": i, f"other{i}": 1}} for i in range(20_000)]
    dataset = saved(tmp_path, write(tmp_path / "a.jsonl", json_lines(rows)))
    assert dataset.to_arrow().schema.field("counts").type.num_fields == 0
    assert list(dataset) == rows


def test_a_30_megabyte_line(tmp_path):
    rows = [{"text": "a"}, {"text": "x" * 30_000_000}, {"text": "b"}]
    path = write(tmp_path / "a.jsonl", json_lines(rows))
    assert items_in_steps(plan(path), 9_000_000) == rows
    assert list(saved(tmp_path, path)) == rows


def test_files_with_different_columns_are_widened(tmp_path):
    write(tmp_path / "in" / "a.jsonl", '{"a": 1}')
    write(tmp_path / "in" / "b.jsonl", '{"a": 1.5, "b": "x"}')
    assert list(saved(tmp_path, tmp_path / "in")) == [{"a": 1.0, "b": None}, {"a": 1.5, "b": "x"}]


USUAL = '{"n": 1, "x": 2.0, "s": "2020-01-01", "z": null, "o": {"k:": [1, null]}}'


def test_regular_rows_stay_in_arrow(tmp_path):
    source = plan(write(tmp_path / "a.jsonl", (USUAL.replace("2020", "a: 1.0, b") + "\r\n\n") * 1000))
    assert [type(piece) for piece in source.for_map().read(0, source.units)] == [At, pa.RecordBatch]


def test_without_a_map_uneven_rows_stay_in_arrow_with_the_writers_own_types(tmp_path):
    rows = [{"x": 1, "o": {"a": 1}}, {"x": 0.5, "o": {"b": [{"c": 1}, {}]}, "more": "x"}] * 500
    source = plan(write(tmp_path / "a.jsonl", json_lines(rows)))
    _, batch = source.read(0, source.units)
    assert batch.equals(encode_rows(rows, Rules(lenient=True, stores=True)), check_metadata=True)
    assert repr(items(source)) == repr(rows)


def test_an_integer_that_no_float_holds_is_not_widened(tmp_path):
    rows = [{"x": 0.5}] * 3000 + [{"x": 2**53 + 1}]
    assert list(saved(tmp_path, write(tmp_path / "a.jsonl", json_lines(rows)))) == rows


def test_map_is_given_each_line_as_it_is_written(tmp_path):
    rows = [{"x": 1}, {"x": 0.5, "more": "x"}] * 1000
    assert list(saved(tmp_path, write(tmp_path / "a.jsonl", json_lines(rows)), map=repr)) == list(map(repr, rows))


def test_many_bad_lines_are_placed_without_reading_the_file_again_for_each(tmp_path, monkeypatch):
    path = write(tmp_path / "a.jsonl.gz", gzip.compress(b"1\noops\n" * 300))
    opened, open_stored = [], InputFile.open_stored
    monkeypatch.setattr(InputFile, "open_stored", lambda *given: opened.append(1) or open_stored(*given))
    assert snapshot.save(path, tmp_path / "out", max_errors=300).skipped == 300
    assert len(opened) < 10


@pytest.mark.parametrize(
    "line",
    [
        USUAL.replace("2.0", "2"),
        USUAL.replace("2.0", "9007199254740993"),
        USUAL.replace("2.0", "2").replace("2020-01-01", "1.0, 2.0]"),
        USUAL.replace("2.0", "NaN"),
        USUAL.replace('"n": 1', '"n": 1.0'),
        USUAL.replace('"n": 1', '"n": 18446744073709551615'),
        USUAL.replace('"n": 1', '"n": 1, "n": 2'),
        USUAL.replace('"n": 1', '"n": "1"'),
        USUAL.replace('"z": null, ', ""),
        USUAL.replace('"z": null, ', "").replace("2020-01-01", "a:b"),
        USUAL.replace('"z": null', '"z": null, "new": 1'),
        USUAL.replace('"k:": [1, null]', ""),
        USUAL.replace("[1, null]", "[null, 1]"),
        USUAL.replace("2020-01-01", r"\ud800"),
        "null",
        "[1]",
    ],
)
def test_an_odd_row_among_regular_ones_is_read_exactly(tmp_path, line):
    lines = [USUAL] * 500 + [line] + [USUAL] * 5
    found = read(write(tmp_path / "a.jsonl", "\n".join(lines)))
    assert [repr(row) for row in found[499:]] == [repr(json.loads(line)) for line in lines[499:]]


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        ([USUAL + USUAL], "not valid JSON"),
        ([USUAL + USUAL, *USUAL.split(" ", 1)], "not valid JSON"),
        ([USUAL.replace("2.0", "1e999")], "too large for a float"),
        ([USUAL.replace("2020", "café")], "encoding=.*--encoding"),
        (["[" * 100_000], "more than 50 deep"),
    ],
)
def test_a_bad_row_among_regular_ones_is_noticed(tmp_path, lines, problem):
    path = write(tmp_path / "a.jsonl", "\n".join([USUAL] * 500 + lines + [USUAL]).encode("cp1252"))
    with pytest.raises(snapshot.InputError, match=f"Line 501 of .*a.jsonl .*{problem}"):
        read(path)


def test_floats_are_the_nearest_ones(tmp_path):
    generator = random.Random(0)
    rows = [{"x": generator.random() * 10.0 ** generator.randint(-300, 10)} for _ in range(5000)]
    assert read(write(tmp_path / "a.jsonl", json_lines(rows))) == rows


@pytest.fixture
def bad_line_far_down(tmp_path):
    lines = [json.dumps({"id": i, "pad": "x" * 40}) if i % 10 else "" for i in range(1, 60_001)]
    lines[54_320] = '{"id": oops}'
    return write(tmp_path / "a.jsonl", "\n".join(lines))


def test_a_bad_line_keeps_its_place_and_number(bad_line_far_down):
    found = items_in_steps(plan(bad_line_far_down), 700_001)
    (place,) = [index for index, item in enumerate(found) if isinstance(item, BadItem)]
    assert found[place + 1]["id"] == 54_322
    assert str(found[place].error).startswith(f"Line 54321 of {bad_line_far_down} is not valid JSON")


def test_a_bad_line_fails_the_save_unless_it_may_be_skipped(tmp_path, bad_line_far_down):
    with pytest.raises(snapshot.InputError, match="Line 54321 of"):
        saved(tmp_path, bad_line_far_down)
    status = snapshot.save(bad_line_far_down, tmp_path / "skipping", max_errors=1)
    assert (status.rows, status.skipped) == (53_999, 1)


def test_locate_names_the_line_across_files(tmp_path):
    write(tmp_path / "a.jsonl", "1\n\n2\n3\n")
    write(tmp_path / "b.jsonl", "\n\n4\n")
    source = plan(tmp_path)
    assert items(source, 1) == [2, 3, 4]
    places = [source.locate(1, item) for item in range(3)]
    assert places == [f"line {n} of {tmp_path}/{name}.jsonl" for n, name in [(3, "a"), (4, "a"), (3, "b")]]


def test_a_line_past_the_limit_is_refused(tmp_path):
    path = write(tmp_path / "a.jsonl.gz", gzip.compress(b"1\n" + b"2" * 5_000_000, 1))
    with pytest.raises(snapshot.InputError, match=r"Line 2 .* limit of 1,048,576 bytes.*max_line_bytes"):
        read(path, max_line_bytes="1MiB")


@pytest.mark.parametrize(
    ("line", "problem"),
    [("[" * 60 + "]" * 60, "more than 50 deep"), (json.dumps({f"k{i}": 1 for i in range(20_000)}), None)],
    ids=["deep", "wide"],
)
def test_deep_rows_are_refused_and_wide_ones_kept_as_json(tmp_path, line, problem):
    path = write(tmp_path / "a.jsonl", line)
    if problem:
        with pytest.raises((snapshot.InputError, snapshot.SchemaError), match=problem):
            saved(tmp_path, path)
    else:
        assert list(saved(tmp_path, path)) == [json.loads(line)]


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_the_last_value_of_a_repeated_key_counts(tmp_path, name):
    line = '{"a": 1, "b": {"c": 1, "c": 3}, "a": 2}\n'
    path = write(tmp_path / name, line if name == "a.jsonl" else f"[{line}]")
    assert read(path) == list(saved(tmp_path, path)) == [{"a": 2, "b": {"c": 3}}]
