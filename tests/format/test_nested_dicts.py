"""Dicts within rows come back as they were given, while a row's own keys are a table."""

import random

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import snapshot
from snapshot._format.conform import conform_batch
from snapshot._format.decode import decode_rows
from snapshot._format.encode import encode_rows
from snapshot._format.facts import NULL
from snapshot._format.rowtype import RowType
from snapshot._format.rules import Rules
from tests.format.random_rows import JSON_LEAVES, random_rows, stored
from tests.support.rows import assert_same, round_trip
from tests.write.sources.reading import json_lines, plan, saved, write

CALLS = [{"args": {"city": "Oslo"}}, {"args": {"n": 2}}, {"args": {"n": 2.5}}]


def test_whatever_they_hold_and_however_the_rows_are_cut():
    leaves = [*JSON_LEAVES, [b"", b"\xff"], [(1, "a"), (0.5, "b")]]
    for seed in range(150):
        generator = random.Random(seed)
        rows = [{"m": {"v": value}} for value in random_rows(generator, leaves if seed % 2 else JSON_LEAVES)]
        for cuts in (None, generator):
            found, _ = stored(rows, Rules(stores=True), cuts)
            assert_same(found, rows, f"seed {seed}")


@pytest.mark.parametrize("shape", [lambda d: [d], lambda d: (d, 1), lambda d: {"turns": [d, d]}])
def test_in_any_shape_of_row(path, shape):
    rows = [shape(each) for each in ({"a": 1}, {"a": 0.5, "b": None}, {"b": "x"}, {})]
    assert_same(round_trip(iter(rows), path, chunk_bytes=1), rows)


def test_the_rows_own_keys_stay_a_table_and_nested_ones_stay_columns(path):
    rows = [{"x": 1, **CALLS[0]}, {"x": 0.5, "late": 1, **CALLS[1]}, CALLS[2]]
    found = round_trip(rows, path)
    assert_same(found[0], {"x": 1.0, "late": None, **CALLS[0]})
    dataset = snapshot.load(path)
    assert dataset.to_arrow()["args"].to_pylist()[1] == {"city": None, "n": 2.0}
    assert [row["args"] for row in dataset.filter(pc.field("args", "n") > 2)] == [{"n": 2.5}]
    assert_same(next(iter(dataset.loader(3)))["args"], [call["args"] for call in CALLS])


def test_across_workers_appends_files_views_and_copies(tmp_path):
    for number, row in enumerate(CALLS):
        write(tmp_path / "lines" / f"{number}.jsonl", json_lines([row]) * 200)
        (tmp_path / "tables").mkdir(exist_ok=True)
        pq.write_table(pa.Table.from_pylist([row]), tmp_path / "tables" / f"{number}.parquet")
        snapshot.save([row], tmp_path / "appended", mode="append")
    assert not snapshot.save(tmp_path / "lines", tmp_path / "out", workers=2).warnings
    assert_same(list(snapshot.load(tmp_path / "out")[::200]), CALLS)
    assert_same(list(saved(tmp_path, tmp_path / "tables")), CALLS)
    joined = snapshot.concat([saved(tmp_path, [row]) for row in CALLS])
    for dataset in (snapshot.load(tmp_path / "appended"), joined, saved(tmp_path, joined)):
        assert_same(list(dataset), CALLS)
    snapshot.compact(tmp_path / "appended")
    assert_same(list(snapshot.load(tmp_path / "appended")), CALLS)
    assert_same(list(saved(tmp_path, CALLS, map=lambda batch: batch, map_batch_size=2)), CALLS)


@pytest.mark.parametrize(
    "odd", [{}, {"a": None, "n": 1, "f": 1.0}, {"z": None, "n": 1.0, "f": 1.0}, {"z": None, "n": 1, "f": 1}, {"n": 1}]
)
@pytest.mark.parametrize("null", [{}, {"z": None}])
def test_lines_that_arrow_parses(tmp_path, odd, null):
    usual = [{"m": {"a": "x", "n": 1, "f": 1.0, **null}}, {"m": {"n": 0.5, "f": 0.5, **null}}] * 600
    source = plan(write(tmp_path / "usual.jsonl", json_lines(usual)))
    assert isinstance(list(source.read(0, source.units))[1], pa.RecordBatch)
    for rows in (usual, [*usual, {"m": odd}]):
        assert_same(list(saved(tmp_path, write(tmp_path / "a.jsonl", json_lines(rows)))), rows)


def test_rows_of_format_2_keep_their_nones_and_floats_beside_new_ones():
    old_rows, new_rows = [{"m": {"a": None, "n": 1.0}}, {"m": {"a": "x", "n": 2.0}}], [{"m": {"n": 3}}]
    old, new = encode_rows(old_rows), encode_rows(new_rows)
    schema = RowType(old.schema, frozenset({(("m", "a"), NULL)})).widen(RowType.of(new)).schema
    assert_same([row for batch in (old, new) for row in decode_rows(conform_batch(batch, schema))], old_rows + new_rows)
