"""Integers are stored narrow, and come back with the values and types that were written."""

import random

import numpy as np
import pyarrow as pa
import pytest

import snapshot
from snapshot._format.narrowing import Narrower, restore
from tests.format.test_stored_bytes import chunks, write_at_once
from tests.support.loading import no_early_flush
from tests.support.rows import assert_same

INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
EDGES = [
    0,
    1,
    *(sign * 2**bits + step for bits in (7, 8, 15, 16, 31, 32, 63, 64) for sign in (1, -1) for step in (-1, 0)),
]


def random_array(rng, count, depth=0):
    """Any nesting, with nulls at every level, values under some of them, and an offset."""
    skipped = rng.randrange(10)
    count += skipped
    numbers = np.random.default_rng(rng.randrange(1 << 30))
    nulls = numbers.random(count) < 0.2 if rng.random() < 0.5 else None
    mask, kind = None if nulls is None else pa.array(nulls), rng.randrange(7) if depth < 3 else 0
    if kind < 3:
        limits = np.iinfo(rng.choice(INTEGERS))
        allowed = [edge for edge in EDGES if limits.min <= edge <= limits.max]
        array = pa.array(numbers.choice(np.array([0, *rng.sample(allowed, 2)], limits.dtype), count), mask=nulls)
    elif kind == 3:
        children = [random_array(rng, count, depth + 1), pa.array(["text"] * count), random_array(rng, count, 3)]
        array = pa.StructArray.from_arrays(children, ["a", "b", "c"], mask=mask)
    elif kind == 4:
        array = pa.FixedSizeListArray.from_arrays(random_array(rng, 2 * count, depth + 1), 2, mask=mask)
    else:
        offsets = np.cumsum([0, *numbers.integers(4, size=count)])
        lists = pa.ListArray if kind == 5 else pa.LargeListArray
        array = lists.from_arrays(offsets, random_array(rng, int(offsets[-1]), depth + 1), mask=mask)
    return array.slice(skipped)


def stored_types(path):
    return [pa.ipc.open_stream(pa.input_stream(file)).schema.types for file in chunks(path)]


def test_narrowing_changes_no_value_or_type():
    narrowed = 0
    for seed in range(300):
        rng = random.Random(seed)
        columns = {"x": random_array(rng, 1500), "y": random_array(rng, 1500)}
        batch = pa.record_batch(columns, metadata=rng.choice([None, {"note": "kept"}]))
        narrowing = Narrower().choose([batch], batch.nbytes)
        stored = pa.ipc.read_record_batch(narrowing.apply(batch).serialize(), narrowing.schema)
        start = rng.choice([0, 3, 1500])
        restored = restore(stored.slice(start))
        restored.validate(full=True)
        assert restored.equals(batch.slice(start), check_metadata=True), seed
        assert restored.schema.equals(batch.schema, check_metadata=True), seed
        narrowed += stored.schema != batch.schema
    assert narrowed > 100


@pytest.mark.parametrize("seed", range(12))
def test_any_integers_come_back_from_a_snapshot(path, seed):
    rng = random.Random(seed)
    table = pa.table({name: random_array(rng, 3000) for name in "xyz"})
    write_at_once(path, table)
    ds, some = snapshot.load(path), rng.sample(range(3000), 50)
    assert ds.to_arrow().equals(table)
    assert ds.take(some).select_columns(["z", "x"]).to_arrow().equals(table.take(some).select(["z", "x"]))


@pytest.mark.parametrize(
    ("low", "high", "stored"),
    [(0, 255, "uint8"), (-1, 127, "int8"), (0, 256, "uint16"), (-100, 50_256, "int32"), (0, 2**32, "int64")],
)
def test_the_narrowest_type_is_stored(path, low, high, stored):
    write_at_once(path, {"id": np.arange(200), "ids": [[low, high] * 500] * 200})
    assert stored_types(path) == [[pa.int64(), pa.list_(pa.type_for_alias(stored))]]


def test_rows_that_no_longer_fit_start_a_wider_chunk(path):
    batches = [np.full((300, 1000), value) for value in (7, 255, 256, 7, -1, 2**40, 7)]
    with no_early_flush(), snapshot.Writer(path, flush_interval=600) as writer:
        for batch in batches:
            writer.write_batch({"ids": batch})
    assert [str(types[0].value_type) for types in stored_types(path)] == ["uint8", "uint16", "int16", "int64"]
    ds = snapshot.load(path)
    assert_same(next(iter(ds.loader(2100)))["ids"], np.concatenate(batches))
    assert_same(np.sort(next(iter(ds.loader(2100, shuffle=True)))["ids"], 0), np.sort(np.concatenate(batches), 0))


def test_columns_that_overflow_in_turn_cut_few_chunks(path):
    with no_early_flush(), snapshot.Writer(path, flush_interval=600) as writer:
        for turn in range(12):
            writer.write_batch({f"c{n}": np.full(16_000, 1000 * (n == turn)) for n in range(12)})
    assert len(chunks(path)) <= 5
    assert np.array_equal(snapshot.load(path).to_arrow()["c7"], np.repeat(1000 * (np.arange(12) == 7), 16_000))


@pytest.mark.parametrize("exact", [False, True])
def test_python_values_come_back_as_written(path, exact):
    def row(i):
        return {
            "fixed": np.full((2, 20), i % 200, np.uint64),
            "flat": np.arange(-20, i % 50, dtype=np.int32),
            "any": np.zeros((i % 3 + 1, 30), np.int64),
            "times": np.arange(30).astype("M8[s]"),
            "pair": ([i] * 30, None if i % 2 else [1.5]),
        }

    rows = list(map(row, range(400)))
    snapshot.save(rows, path, exact=exact)
    assert "uint8" in str(stored_types(path))
    assert_same(list(snapshot.load(path)), rows)
    assert_same(list(snapshot.load(path).take([399, 3])), [rows[399], rows[3]])


def test_narrow_integers_widen_to_floats_and_json(tmp_path):
    lines = ['{"a": [1, 2, 3], "b": [4, 5, 6]}'] * 2000 + ['{"a": [0.5], "b": "text"}']
    for number, part in enumerate([lines[:-1], lines[-1:]]):
        (tmp_path / f"{number}.jsonl").write_text("\n".join(part))
    snapshot.save(str(tmp_path / "*.jsonl"), tmp_path / "s", workers=1, chunk_bytes=50_000)
    assert [pa.list_(pa.uint8())] * 2 in stored_types(tmp_path / "s")
    assert_same(snapshot.load(tmp_path / "s")[0], {"a": [1.0, 2.0, 3.0], "b": [4, 5, 6]})


def test_a_table_of_many_number_columns_keeps_every_value_and_type(path):
    random, types = np.random.default_rng(0), [pa.int64(), pa.uint64(), pa.int32(), pa.float32(), pa.timestamp("s")]
    values = [random.integers(-100 * (n % 5 != 1), 10 ** (n % 7 + 1), 3000) for n in range(100)]
    columns = [pa.array(each, mask=random.random(3000) < 0.1 * (n % 2)) for n, each in enumerate(values)]
    table = pa.table({f"c{n}": column.cast(types[n % 5], safe=False) for n, column in enumerate(columns)})
    with snapshot.Writer(path) as writer:
        writer.write_batch(table)
    ds = snapshot.load(path)
    assert sum(a != b for a, b in zip(ds._rows.reader.index(0).schema.types, table.schema.types, strict=True)) > 32
    assert ds.to_arrow().equals(table) and ds[7:2000:3].to_arrow().equals(table.take(np.arange(7, 2000, 3)))


def test_wide_dicts_may_have_their_keys_in_any_order(path):
    rows = [{f"c{n}": 1000 * row + n for n in range(100)} for row in range(5)]
    for name, given in {"same": rows, "other": [*rows[:4], dict(reversed(rows[4].items()))]}.items():
        snapshot.save(iter(given), path / name)
        assert list(snapshot.load(path / name)) == rows
