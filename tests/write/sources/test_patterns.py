import itertools
import os
import pickle
import shutil
import sys

import pytest

import snapshot
from snapshot._write.sources import file_source
from snapshot._write.sources.planning import plan_files
from tests.write.sources.reading import items, items_in_steps, json_lines, plan, read, saved, write


@pytest.fixture
def data(tmp_path):
    names = ["b.jsonl", "a/z.jsonl", "a.jsonl", "[x].jsonl", ".hidden.jsonl", "_logs/c.jsonl"]
    for name in names:
        write(tmp_path / "data" / name, json_lines([name]))
    return tmp_path / "data"


def test_folders_globs_and_files(data):
    everything = ["[x].jsonl", "a.jsonl", "a/z.jsonl", "b.jsonl"]
    assert read(data) == read(f"file://{data}/") == everything
    assert read(data / "b*", data / "a*") == ["b.jsonl", "a.jsonl", "a/z.jsonl"]
    assert read(data / "a" / "**") == read(data / "**" / "z.*") == ["a/z.jsonl"]
    assert read(data / "[x].jsonl", data / ".hidden.jsonl") == ["[x].jsonl", ".hidden.jsonl"]


def test_links_are_followed_but_not_in_circles(data):
    (data / "a" / "up").symlink_to(data)
    (data / "c").symlink_to(data / "_logs")
    assert read(data) == ["[x].jsonl", "a.jsonl", "a/z.jsonl", "b.jsonl", "_logs/c.jsonl"]
    (data / "broken.jsonl").symlink_to("gone")
    with pytest.raises(snapshot.InputError, match=r"broken\.jsonl"):
        read(data)


@pytest.mark.parametrize("pattern", ["missing.jsonl", "*.csv", "missing/*", "empty"])
def test_a_pattern_that_matches_nothing(tmp_path, data, pattern):
    (data / "empty").mkdir()
    with pytest.raises(snapshot.InputError, match="No input file matches"):
        snapshot.save(snapshot.files(data, data / pattern), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("pattern", ["", "**/*.json*", "*"])
def test_the_destination_is_never_input(data, pattern):
    shutil.rmtree(data / "_logs")
    for mode in ("create", "resume", "overwrite"):
        assert snapshot.save(data / pattern, data / "out", mode=mode).rows == 4


def test_the_destination_cannot_be_named_as_input(data):
    with pytest.raises(snapshot.InvalidArgumentError, match="is the destination"):
        plan_files(snapshot.files(data / "a.jsonl"), str(data), None)


def test_a_stray_file_is_not_mixed_in(data):
    write(data / "labels.csv", "a\n1\n")
    with pytest.raises(snapshot.InputError, match=r"different kinds.*labels\.csv is csv"):
        read(data)
    assert read(data / "a.jsonl", data / "labels.csv") == ["a.jsonl", {"a": 1}]
    with pytest.raises(snapshot.InputError, match=r"format of .*README\.md.*--input-format"):
        read(write(data / "README.md", "# Data"))


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"format": "xml"}, r"format \(--input-format\) must be one of"),
        ({"sep": ";"}, "no input option 'sep'"),
        ({"skip_rows": "two"}, r"skip_rows \(--skip-rows\)"),
        ({"header": "maybe"}, r"header \(--input-option header\)"),
        ({"encoding": "hex"}, "must be an encoding"),
        ({"delimiter": "::"}, "one ASCII character"),
        ({"format": "parquet", "delimiter": ";"}, "is for csv and tsv input"),
    ],
)
def test_bad_options_are_refused_at_once(options, problem):
    with pytest.raises(snapshot.InvalidArgumentError, match=problem):
        snapshot.files("a", **options)


def test_an_option_that_no_file_uses_is_refused(data):
    with pytest.raises(snapshot.InvalidArgumentError, match="this input is jsonl"):
        plan(data, labels="folder")


def test_parts_are_the_same_from_anywhere_and_with_more_files(tmp_path, data, monkeypatch):
    before = plan(data).parts()
    shutil.copytree(data, tmp_path / "moved", copy_function=shutil.copy)
    write(tmp_path / "moved" / "0.jsonl", "")
    monkeypatch.chdir(tmp_path)
    source = plan("moved")
    monkeypatch.chdir("/")
    assert pickle.loads(pickle.dumps(source)).parts()[1:] == before
    assert [part.name for part in plan(*[data / "a.jsonl"] * 3).parts()] == ["a.jsonl", "a.jsonl (2)", "a.jsonl (3)"]


def test_stamps_follow_content_or_for_large_inputs_the_time(data, monkeypatch):
    path = data / "a.jsonl"
    before = plan(path).parts()
    assert plan(write(path, path.read_text().upper())).parts() != before
    monkeypatch.setattr(file_source, "_MOST_BYTES_HASHED", 1)
    before = plan(path).parts()
    os.utime(path, (1, 1))
    assert plan(path).parts() != before


@pytest.mark.parametrize(
    "change", [lambda path: write(path, "1\n"), lambda path: write(path, path.read_text().upper()), os.remove]
)
def test_a_file_that_changes_after_planning(data, change):
    os.utime(data / "b.jsonl", (1, 1))
    source = plan(data)
    change(data / "b.jsonl")
    with pytest.raises(snapshot.SourceChangedError, match=r"b\.jsonl"):
        items(source)


def test_planning_opens_no_file_and_keeps_little_for_each(tmp_path, monkeypatch):
    for number in range(2000):
        write(tmp_path / f"{number:06}.jpg", b"")
    monkeypatch.setattr("snapshot._write.sources.input_file.InputFile.open_stored", None)
    assert len(pickle.dumps(plan(tmp_path))) < 2000 * 50


def test_the_grid_of_map_batches(tmp_path):
    for number in range(10):
        write(tmp_path / "images" / f"{number}.png", b"x" * 100)
    lines = write(tmp_path / "a.txt", b"x" * (5 << 19))
    source = plan(tmp_path / "images", lines)
    grid = [0, 400, 800, 1000, 1000 + (1 << 20), 1000 + (2 << 20), source.units]
    for point, following in itertools.pairwise(grid):
        assert [source.batch_boundary(u, 4) for u in (point, point + 1, following - 1)] == [point, following, following]


def test_other_snapshots_are_inputs(tmp_path):
    snapshot.save([{"n": 1}, {"n": 2}], tmp_path / "runs" / "a")
    snapshot.save([{"n": 3}], tmp_path / "runs" / "b")
    more = write(tmp_path / "more.jsonl", '{"n": 4}')
    rows = [{"n": n} for n in (1, 2, 3, 4)]
    assert list(saved(tmp_path, tmp_path / "runs" / "a")) == rows[:2]
    assert list(saved(tmp_path, snapshot.files(tmp_path / "runs", more))) == rows
    source = plan(tmp_path / "runs" / "*", more)
    assert items_in_steps(source, 2) == rows
    assert source.locate(3, 0) == f"line 1 of {more}"
    assert len({part.name for part in source.parts()}) == 3


def test_each_line_of_standard_input_comes_as_soon_as_it_arrives(monkeypatch):
    reading, writing = os.pipe()
    with open(reading) as stdin, open(writing, "wb", buffering=0) as producer:
        monkeypatch.setattr(sys, "stdin", stdin)
        source = plan("-")
        assert (source.is_stream, source.movable, source.units) == (True, False, 1)
        pieces = source.read(0, 1)
        for sent, expected in [(b"1\n", [1]), (b'2\n{"a":', [2]), (b"3}\n", [{"a": 3}])]:
            producer.write(sent)
            assert list(next(pieces).values) == expected
        producer.write(b"oops")
        producer.close()
        assert str(next(pieces).error).startswith("Line 4 of standard input")


def test_a_pipe_in_a_format_that_is_read_twice(tmp_path):
    reading, writing = os.pipe()
    os.write(writing, b"a;b\n1;x\n")
    os.close(writing)
    assert list(saved(tmp_path, snapshot.files(f"/dev/fd/{reading}", format="csv"))) == [{"a": 1, "b": "x"}]
    os.close(reading)


def test_a_named_pipe_is_a_stream_and_must_be_alone(tmp_path, data):
    os.mkfifo(tmp_path / "fifo")
    assert plan(tmp_path / "fifo").is_stream
    with pytest.raises(snapshot.InvalidArgumentError, match="only input"):
        plan(data, tmp_path / "fifo")
