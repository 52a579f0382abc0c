"""A list is encoded with no copy of its rows, and gives what any other source of them does."""

import copy
import enum
import random

import numpy as np
import pyarrow as pa
import pytest

import snapshot
from snapshot._format.capture import capture_each
from snapshot._format.encode import encode_rows
from snapshot._format.plain import plain_batch, rows_after
from snapshot._format.rules import AS_THEY_ARE
from snapshot._write.workers.options import SaveOptions
from tests.support.rows import assert_same


class Colour(enum.IntEnum):
    RED = 1


def chat(number):
    return {"id": number, "turns": [{"text": "é" * (number % 7), "ids": [number] * (number % 4)}] * (number % 3)}


@pytest.mark.parametrize("exact", [False, True])
def test_a_batch_is_that_of_captured_rows(exact):
    rules, pick, encoded = SaveOptions.checked(exact=exact).rules(False), random.Random(0), 0
    values = [
        None,
        1,
        2**40,
        0.5,
        True,
        "a",
        "\ud800",
        b"b",
        [],
        [1],
        [0.5],
        [1, None],
        [[1], []],
        {},
        {"k": 1},
        {"j": 2},
    ]
    for _ in range(150):
        some = pick.sample(values, 2)
        rows = [{"a": pick.choice(some), "b": [{"c": pick.choice(some)}]} for _ in range(300)]
        before = copy.deepcopy(rows)
        if (batch := plain_batch(rows, 0, 100, 10_000, rules)) is not None:
            assert batch.equals(encode_rows(capture_each(rows[: len(batch)]), rules), check_metadata=True)
            encoded += 1
        assert rows == before
    assert encoded > 20


@pytest.mark.parametrize("odd", [Colour.RED, np.int64(3), bytearray(b"x"), (1, 2), "x" * 1_000_000])
def test_other_values_and_huge_ones_are_left_to_capture(odd):
    rows = [{"a": type(odd)() if type(odd) is str else 1} for _ in range(1000)]
    assert plain_batch(rows, 0, 300, 20_000, AS_THEY_ARE)
    rows[3] = {"a": odd}
    assert plain_batch(rows, 0, 300, 20_000, AS_THEY_ARE) is None


def test_the_columns_of_a_batch_share_its_bytes():
    rows = [dict.fromkeys("abcdefghij", "x" * 500)] * 300
    assert plain_batch(rows, 0, 300, 200_000, AS_THEY_ARE)
    assert plain_batch(rows, 0, 300, 20_000, AS_THEY_ARE) is None


@pytest.mark.parametrize(("first", "later"), [("a", "a" * 8), (None, None), (True, True)])
def test_the_next_batch_is_sized_by_its_own_rows_too(first, later):
    keys = list(map(str, range(100)))
    rows = [dict.fromkeys(keys, first)] * 10 + [dict.fromkeys(keys, later)] * 5000
    assert 50 < rows_after(encode_rows(rows[:10]), rows, 10, 100_000) <= 100_000 // (8 * len(keys))


def test_a_list_comes_back_whole_though_it_is_plain_only_at_first(path):
    rows = list(map(chat, range(6000)))
    snapshot.save([*rows[:5000], rows[5000] | {"id": np.int64(5000)}, *rows[5001:]], path, chunk_bytes=50_000)
    assert_same(list(snapshot.load(path)), rows)


def test_a_long_list_starts_with_a_whole_chunk_unless_it_is_mapped(tmp_path):
    rows = [{"id": number, "text": "a" * 50_000} for number in range(100)]
    snapshot.save(rows, tmp_path / "plain")
    snapshot.save(rows, tmp_path / "mapped", map=dict)
    assert [len(list(tmp_path.glob(f"{name}/splits/*/claims/*/*"))) > 1 for name in ("plain", "mapped")] == [
        False,
        True,
    ]
    assert list(snapshot.load(tmp_path / "plain")) == rows


def test_the_row_that_does_not_fit_is_named(path):
    with pytest.raises(snapshot.SchemaError, match="item 3000"):
        snapshot.save([{"a": 1}] * 3000 + [{"a": "text"}] * 3000, path, chunk_bytes=20_000)


@pytest.mark.parametrize("ids", [[0, 70_000], [-1, 5], [0, 2**40], [3, None]])
def test_long_lists_of_ids_come_back_as_ints(path, ids):
    snapshot.save(rows := [{"ids": ids * 3000}] * 2, path)
    assert_same(list(snapshot.load(path)), rows)


def test_a_wide_table_is_one_chunk_unless_it_is_mapped(path):
    table = pa.table({f"c{number}": np.arange(40.0) + number for number in range(200)})
    assert snapshot.save(table, path).chunks == 1
    assert snapshot.save(table, path, map=dict, mode="overwrite").chunks > 1
    assert snapshot.load(path).to_arrow().equals(table)
