"""What a row comes back as does not depend on where blocks, chunks and workers' shares were cut."""

import json
import random

import numpy as np
import pyarrow as pa
import pytest

import snapshot
from snapshot._format.rules import Rules
from tests.format.random_rows import JSON_LEAVES, random_rows, stored
from tests.support.rows import assert_same, round_trip
from tests.write.sources.reading import json_lines, saved, write


def test_any_json_rows_come_back_alike_however_they_are_cut():
    rules = Rules(lenient=True, stores=True)
    for seed in range(200):
        generator = random.Random(seed)
        rows = random_rows(generator, JSON_LEAVES)
        whole, _ = stored(rows, rules)
        assert_same(stored(rows, rules, generator)[0], whole, f"seed {seed}")


@pytest.mark.parametrize("seed", range(8))
def test_rows_that_arrow_parses_come_back_unchanged_once_they_are_json(tmp_path, seed):
    generator = random.Random(seed)
    leaves = [[1, 2, 0.5], [1, 1.0, 2.5], ["a", "null: 1.0,"], [True]]
    rows = [{"x": row} for row in random_rows(generator, leaves, 10)] * 400 + [{"x": "odd"}, {"x": [[]]}]
    write(tmp_path / "in" / "a.jsonl", json_lines(rows[:-2]))
    write(tmp_path / "in" / "b.jsonl", json_lines(rows[-2:]))
    assert_same(list(saved(tmp_path, tmp_path / "in", chunk_bytes="20KiB")), rows)


@pytest.mark.parametrize("workers", [None, 2])
def test_a_late_row_of_another_type_changes_none_before_it(tmp_path, workers):
    first, usual, odd = {"x": {"a": 1, "m": {"k": None}}}, {"x": {"a": 0.5, "m": {"j": 1}}}, {"x": []}
    path = write(tmp_path / "a.jsonl", json_lines([first]) + json_lines([usual]) * 120_000 + json_lines([odd]))
    dataset = saved(tmp_path, path, workers=workers)
    assert_same([dataset[0], dataset[1], dataset[-1]], [first, usual, odd])
    assert_same(next(iter(dataset)), first)
    assert dataset.schema.names == ["x"]
    assert json.loads(dataset.head(1).to_arrow()["x"][0].as_py()) == first["x"]


def test_every_way_of_reading_gives_the_rows_as_they_were(tmp_path):
    rows = [{"i": i, "x": {"a": 1, "k": None} if i % 2 else {"a": 1.0}} for i in range(300)] + [{"i": 300, "x": 1}]
    snapshot.save(write(tmp_path / "a.jsonl", json_lines(rows)), tmp_path / "out", chunk_bytes="4KiB")
    dataset = snapshot.load(tmp_path / "out")
    assert_same(sorted(dataset.loader(None, shuffle=True), key=lambda row: row["i"]), rows)
    assert_same(list(dataset.take([299, 0, 7])), [rows[299], rows[0], rows[7]])
    picked = snapshot.load(tmp_path / "out", columns=["x"])
    assert_same(list(picked), [{"x": row["x"]} for row in rows])
    assert_same(list(picked.take([299, 0])), [{"x": rows[299]["x"]}, {"x": rows[0]["x"]}])


MAPS = [{"a": 1, "b": None}, {"a": 0.5}, {"b": np.int8(3)}] + [
    {f"k{i}": i for i in range(n, n + 5)} for n in range(0, 300, 5)
]


@pytest.mark.parametrize("chunk_bytes", [200, "64MiB"])
@pytest.mark.parametrize("data", [lambda: iter([{"m": m} for m in MAPS]), lambda: {"m": MAPS}], ids=["rows", "columns"])
def test_python_dicts_that_turn_out_to_be_maps(path, data, chunk_bytes):
    found = [row["m"] for row in round_trip(data(), path, chunk_bytes=chunk_bytes)]
    assert_same(found, [*MAPS[:2], {"b": 3}, *MAPS[3:]])


@pytest.mark.parametrize("apart", [1, 5000])
def test_a_lone_surrogate_leaves_its_column_text(tmp_path, apart):
    texts = ["plain"] * apart + ["half \ud83d", "\ufffd", None, 'a "quote"']
    rows = [{"text": text} for text in texts]
    dataset = saved(tmp_path, write(tmp_path / "a.jsonl", json_lines(rows)), chunk_bytes="16KiB")
    assert list(dataset) == rows
    column = dataset.to_arrow()["text"]
    column.validate(full=True)
    assert column.type == pa.string()
    assert column.to_pylist() == [*texts[:apart], "half \ufffd\U0010f03d", *texts[-3:]]
