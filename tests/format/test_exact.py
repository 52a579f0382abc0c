"""`exact=True`, and columns declared as JSON."""

import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import snapshot
from snapshot._format.features import FEATURES, features_of
from snapshot._format.rules import Rules
from tests.format.random_rows import JSON_LEAVES, PYTHON_LEAVES, Point, random_rows, stored
from tests.support.rows import assert_same, round_trip
from tests.write.sources.reading import json_lines, saved, write

CALLS = [{"args": {"city": "Oslo"}}, {"args": {"n": 2}}, {"args": {"n": 2.5}}]
UNEVEN = [{"id": 0, "x": 1, "v": 1}, {"id": 1, "x": 2.5, "v": "one", "note": "a"}, {"id": 2, "x": 3, "v": None}]


@pytest.mark.parametrize("leaves", [JSON_LEAVES, PYTHON_LEAVES], ids=["json", "python"])
def test_any_rows_come_back_equal_and_of_the_same_types_however_they_are_cut(leaves):
    for seed in range(120):
        generator = random.Random(seed)
        rows = random_rows(generator, leaves)
        for cuts in (None, generator):
            assert_same(stored(rows, Rules(exact=True, stores=True), cuts)[0], rows, f"seed {seed}")


@pytest.mark.parametrize("options", [{}, {"exact": True}, {"schema": {"args": pa.json_()}}], ids=str)
@pytest.mark.parametrize("source", ["rows", "file", "long file", "columns", "frame", "function"])
def test_tool_calls_come_back_as_given(tmp_path, capsys, source, options):
    rows = [call for call in CALLS for _ in range(2000)] if source == "long file" else CALLS
    columns = {"args": [row["args"] for row in rows]}
    data = {"rows": rows, "columns": columns, "frame": pd.DataFrame(columns), "function": lambda: columns}
    data = data.get(source) if source in data else write(tmp_path / "a.jsonl", json_lines(rows))
    assert_same(list(saved(tmp_path, data, **options)), rows)
    assert "warning" not in capsys.readouterr().err


def test_a_number_and_then_text_need_exact_which_the_error_names(tmp_path):
    rows = [{"answer": 4}, {"answer": "four"}]
    with pytest.raises(snapshot.SchemaError, match=r"'answer'.*exact=True"):
        saved(tmp_path, rows)
    assert_same(list(saved(tmp_path, rows, exact=True)), rows)


@pytest.mark.parametrize("chunk_bytes", [1, "64MiB"])
def test_columns_stay_columns_and_every_reader_agrees(path, chunk_bytes):
    assert_same(round_trip(iter(UNEVEN), path, exact=True, chunk_bytes=chunk_bytes), UNEVEN)
    dataset = snapshot.load(path)
    columns = dataset.to_arrow().select(["id", "x", "note"]).to_pydict()
    assert columns == {"id": [0, 1, 2], "x": [1.0, 2.5, 3.0], "note": [None, "a", None]}
    assert_same(list(dataset.take([2, 1])), UNEVEN[:0:-1])
    assert_same(sorted(dataset.loader(None, shuffle=True), key=lambda row: row["id"]), UNEVEN)
    assert_same(list(snapshot.load(path, columns=["note", "x"])), [{"x": 1}, {"note": "a", "x": 2.5}, {"x": 3}])
    (batch,) = dataset.loader(3)
    assert_same(batch, {"id": np.arange(3), "x": np.array([1, 2.5, 3]), "v": [1, "one", None], "note": columns["note"]})


def test_a_batch_has_uneven_dicts_as_they_are(path):
    snapshot.save(CALLS, path, exact=True)
    assert_same(next(iter(snapshot.load(path).loader(3))), {"args": [call["args"] for call in CALLS]})


@pytest.mark.parametrize("seed", range(10))
def test_any_rows_come_back_from_a_snapshot_in_any_order(path, seed):
    generator = random.Random(seed)
    rows = random_rows(generator, PYTHON_LEAVES, 30)
    assert_same(round_trip(iter(rows), path, exact=True, chunk_bytes=generator.choice([600, "1MiB"])), rows)
    order = generator.sample(range(30), 20)
    assert_same(list(snapshot.load(path).take(order)), [rows[index] for index in order])


def test_a_writer_and_a_batched_map(tmp_path):
    with snapshot.Writer(tmp_path / "written", exact=True) as writer:
        writer.write(CALLS[0])
        writer.flush()
        writer.write_batch({"args": [call["args"] for call in CALLS[1:]]})
    assert_same(list(snapshot.load(tmp_path / "written")), CALLS)
    for data in (CALLS, {"args": [call["args"] for call in CALLS]}, snapshot.load(tmp_path / "written")):
        assert_same(list(saved(tmp_path, data, map=lambda batch: batch, map_batch_size=2, exact=True)), CALLS)


def test_a_copy_and_an_append_leave_exact_rows_exact(tmp_path):
    snapshot.save(UNEVEN, tmp_path / "a", exact=True)
    snapshot.save(snapshot.load(tmp_path / "a"), tmp_path / "copy")
    more = [{"id": 3, "x": 4.0, "v": [], "note": None}]
    for name in ("a", "copy"):
        assert_same(round_trip(more, tmp_path / name, mode="append"), UNEVEN + more)


def test_exact_rows_can_follow_others(path):
    snapshot.save([{"x": 1.0, "y": None}, {"x": 0.5, "y": "a"}], path)
    expected = [{"x": 1.0, "y": None}, {"x": 0.5, "y": "a"}, {"x": 1}]
    assert_same(round_trip([{"x": 1}], path, mode="append", exact=True), expected)


def test_a_declared_schema_may_not_change_exact_rows(tmp_path):
    schema = {"id": pa.int8(), "x": pa.float32(), "more": pa.list_(pa.json_())}
    rows = [{"id": 1, "x": 0.5, "more": [1, "a", {"b": None}]}]
    assert_same(list(saved(tmp_path, rows, schema=schema, exact=True)), rows)
    for row in (rows[0] | {"x": 1}, rows[0] | {"x": 0.1}, {"id": 1}):
        with pytest.raises(snapshot.SchemaError, match="exact=True"):
            saved(tmp_path, [row], schema=schema, exact=True)


def test_a_column_declared_as_json_takes_only_json(tmp_path):
    rows = [{"v": value} for value in ('{"a": 1}', 1, None, [1.0, 2], 10**30)]
    assert_same(list(saved(tmp_path, rows, schema={"v": pa.json_()})), rows)
    assert list(saved(tmp_path, [(1, {"a": 1}), (2, [])], schema={"i": pa.int8(), "v": pa.json_()})) == [
        (1, {"a": 1}),
        (2, []),
    ]
    with pytest.raises(snapshot.SchemaError, match="'v'"):
        saved(tmp_path, [{"v": b"bytes"}], schema={"v": pa.json_()})


def test_features_name_the_marks_that_format_1_lacks():
    def used(rows, **rules):
        return features_of(stored(rows, Rules(stores=True, **rules))[1].schema)

    assert used([{"a": 1, "p": Point(1, 2)}, {"a": 0.5, "b": [{}]}]) == used([{"a": 1}], exact=True) == set()
    found = [used(CALLS, exact=True), used([[{1: 2}]]), used(["\ud800"], lenient=True), used([[np.ones(1), 1]])]
    assert found == [{"exact"}, {"mixed"}, {"surrogates"}, {"list_records"}]
    assert set().union(*found) == FEATURES
