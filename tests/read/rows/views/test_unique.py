import datetime
import decimal
import json
import pickle
import random
import uuid
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest

import snapshot
from snapshot._read.rows.views import unique

VALUES = {
    "text": ["", "a", "a\0", "ÿ", "x" * 96, "x" * 97, "x" * 300, "x" * 299 + "y"],
    "bytes": [b"", b"\xff", b"\0", b"\0\0"],
    "int": [0, 1, -1, 2**62],
    "bool": [True, False],
    "float": [0.0, 0.5, float("inf")],
    "list": [[], [0], [0, 0], [None], [0, None], [None, 0]],
    "texts": [["a", "b"], ["ab"], ["ab", ""], [""], []],
    "lists": [[[1], [2]], [[1, 2]], [[], [1, 2]], [None]],
    "dict": [{"a": 1, "b": "x"}, {"a": 1, "b": None}, {"a": None, "b": None}, {"a": 2, "b": "x"}],
    "json": [{"a": {"k": 1}}, {"a": {"k": "1"}}, {"a": [1]}],
    "array": [np.zeros((2, 3)), np.zeros((3, 2)), np.ones((2, 3))],
    "others": [
        (decimal.Decimal(n), uuid.UUID(int=m), datetime.date(2020, 1, 1 + n)) for n, m in [(0, 0), (0, 1), (1, 1)]
    ],
}


def firsts(keys):
    return sorted({key: number for number, key in reversed(list(enumerate(keys)))}.values())


def test_it_keeps_the_first_row_of_each_value_of_any_type(path):
    chance = random.Random(0)
    picks = [{name: chance.randrange(len(each) + 1) for name, each in VALUES.items()} for _ in range(300)]
    rows = [{"id": i, **{name: [*VALUES[name], None][n] for name, n in row.items()}} for i, row in enumerate(picks)]
    for some in (rows[:1], rows[1:]):
        snapshot.save(some, path, mode="append")
    ds = snapshot.load(path)
    for names in [*([name] for name in VALUES), ["text", "bytes"], ["list", "bool", "dict"]]:
        assert list(ds.unique(names)["id"]) == firsts(tuple(row[name] for name in names) for row in picks), names


def test_values_are_compared_not_how_they_are_stored(tmp_path):
    for name, parts in {
        "floats": [[1, 2], [1.0, -0.0, 0.0, float("nan"), -float("nan")]],
        "dicts": [[{"a": 1, "b": "x"}, {"a": "y"}], [{"b": "x", "a": 1.0}, {"c": []}, {"c": []}, {"a": 2}, {"a": 2}]],
    }.items():
        for part in parts:
            snapshot.save([{"key": value} for value in part], tmp_path / name, mode="append")
        assert list(snapshot.load(tmp_path / name).unique("key").with_row_ids()["row_id"]) == [0, 1, 3, 5], name
    maps = pa.array([[("a", 1)], [("a", 2)], None, [("a", 1)]], pa.map_(pa.string(), pa.int64()))
    snapshot.save(pa.table({"code": pa.array(list("abab")).dictionary_encode(), "map": maps}), tmp_path / "arrow")
    assert [len(snapshot.load(tmp_path / "arrow").unique(name)) for name in ("code", "map")] == [2, 3]


@pytest.mark.parametrize("hashes", [1, 7, 2**60])
def test_unlike_values_of_one_hash_are_kept_and_few_values_are_held(path, hashes):
    keys = np.random.default_rng(0).integers(0, 900, 3000).astype(str).tolist()
    for start in range(0, 3000, 1000):
        snapshot.save({"id": np.arange(start, start + 1000), "key": keys[start : start + 1000]}, path, mode="append")
    real = unique.hashes_of

    def in_small_batches(rows, real=unique._values):
        return (values[start : start + 100] for values in real(rows) for start in range(0, len(values), 100))

    def few(values):
        return (real(values) >> np.uint64(20)) % np.uint64(hashes) << np.uint64(20)

    with mock.patch.multiple(unique, hashes_of=few, _values=in_small_batches, _HELD_BYTES=1, _ROWS_AT_ONCE=64):
        assert list(snapshot.load(path).unique("key")["id"]) == firsts(keys)


def test_it_waits_for_a_running_save_and_resumes(path):
    with snapshot.Writer(path) as writer:
        writer.write_batch({"id": np.arange(60), "key": np.arange(60) // 2})
        writer.flush()
        view = snapshot.load(path, wait=True).unique("key")
        with pytest.raises(TypeError, match="still being saved"):
            len(view)
        writer.write({"id": 60, "key": 0.5})
    loader = pickle.loads(pickle.dumps(view)).loader(8, shuffle=True)
    seen = next(iter(loader))["id"].tolist()
    snapshot.save([{"id": 61, "key": -1}], path, mode="append")
    resumed = snapshot.load(path).unique("key").loader(8, shuffle=True)
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    assert sorted(seen + [i for batch in resumed for i in batch["id"]]) == list(range(0, 61, 2))


@pytest.mark.parametrize(("columns", "message"), [("ky", "no column 'ky'"), ([], "one column or more"), (3, "unique")])
def test_bad_columns_are_named(path, columns, message):
    snapshot.save([{"key": 1}], path)
    with pytest.raises(snapshot.InvalidArgumentError, match=message):
        snapshot.load(path).unique(columns)
