"""Snapshots whose checksums are right, and whose contents are not."""

import contextlib
import datetime
import json
import random
import shutil
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

import snapshot
from tests.format.test_stored_bytes import chunks, records, rewrite, write, write_at_once
from tests.support.loading import no_early_flush

ROUNDS = 50


def replace_in_chunk(path, old, new):
    """In the first block of an uncompressed chunk that has no tail."""
    (file,) = chunks(path)
    data = file.read_bytes()
    assert data.count(old) == 1
    changed, record = data.replace(old, new), records(path)[1]
    index = json.loads(record.read_bytes())["record"]["chunks"][0]["index_offset"]
    start = int.from_bytes(data[index + 16 : index + 20], "little")
    before, after = (xxh3_64_intdigest(each[start:index]).to_bytes(8, "little") for each in (data, changed))
    file.write_bytes(changed := changed.replace(before, after))
    rewrite(path, record, lambda stored: stored["chunks"][0].update(index_checksum=xxh3_64_hexdigest(changed[index:])))
    return file


def offsets(*numbers):
    return np.array(numbers, np.int32).tobytes()


READERS = [
    list,
    lambda ds: ds[1],
    lambda ds: list(ds["x"]),
    lambda ds: list(ds.loader(2, shuffle=True)),
    lambda ds: list(ds.shared("team")),
]
TEXT = pa.array(["abc", "defg", "hijkl"])
JSON = pa.field("x", pa.string(), metadata={"snapshot:kind": "json"})


@pytest.mark.parametrize(
    ("column", "old", "new"),
    [
        (TEXT, offsets(0, 3, 7, 12), offsets(0, 2**30, 7, 12)),
        (TEXT, offsets(0, 3, 7, 12), offsets(0, 3, -(2**30), 12)),
        (TEXT, b"defg", b"de\xff\xfe"),
        (TEXT.cast(pa.binary()), offsets(0, 3, 7, 12), offsets(0, 9, 7, 12)),
        (pa.StructArray.from_arrays([TEXT, pa.array([Decimal(1)] * 3)], ["a", "b"]), offsets(3, 7), offsets(2**30, 7)),
        (pa.DictionaryArray.from_arrays(pa.array([2, 1, 2], pa.int32()), TEXT), offsets(2, 1, 2), offsets(2, 2**30, 2)),
    ],
)
def test_a_bad_offset_index_or_text(path, column, old, new):
    write_at_once(path, pa.table({"x": column}), compression=None)
    file = replace_in_chunk(path, old, new)
    for read in [
        *READERS,
        lambda ds: ds.to_arrow(),
        lambda ds: len(ds.filter("x is null")),
        lambda _: snapshot.verify(path),
    ]:
        with pytest.raises(snapshot.CorruptError, match=file.name):
            read(snapshot.load(path))


@pytest.mark.parametrize("new", [b'{"key";1}', b"1,2,3,4,5"])
def test_a_value_that_does_not_decode(path, new):
    write_at_once(path, pa.table([["1", '{"key":1}', "3"]], pa.schema([JSON])), compression=None)
    file = replace_in_chunk(path, b'{"key":1}', new)
    for read in READERS:
        with pytest.raises(snapshot.CorruptError):
            read(snapshot.load(path))
    with pytest.raises(snapshot.CorruptError, match=file.name):
        snapshot.verify(path)


def test_values_that_only_arrow_frowns_on_are_kept(path):
    odd = {
        "price": pa.array([Decimal(12345)], pa.decimal128(5)).view(pa.decimal128(2)),
        "day": pa.ListArray.from_arrays([0, 1], pa.array([3_600_000]).view(pa.date64())),
    }
    snapshot.save(pa.table(odd), path)
    assert list(snapshot.load(path)) == [{"price": 12345, "day": [datetime.date(1970, 1, 1)]}]
    assert snapshot.verify(path).rows == 1


class Anything:
    def __ne__(self, _):
        return False


@pytest.fixture
def any_checksum_is_right(monkeypatch):
    """As if whoever changed a chunk had set them all."""
    monkeypatch.setattr("snapshot._format.frames.xxh3_64_intdigest", lambda _: Anything())


def wide_rows():
    """They have groups of columns, copies and lengths in a tail, and narrow integers."""
    return [{"n": n, "ids": [n, 300] * (40 + n % 9), "text": f"{n:03}é" * 90, "x": n / 3} for n in range(120)]


def odd_rows():
    return [
        {
            "ids": [n] * (n % 3),
            "text": None if n == 2 else "é" * n,
            "fixed": np.full((2, 2), n, np.float32),
            "ragged": np.zeros((n, 2), np.int16),
            "mixed": [1, "a", b"b", (2.5, None), {"k": datetime.date(2020, 1, 1)}][n],
            "nested": {"a": n} if n % 2 else {"b": [str(n)]},
        }
        for n in range(5)
    ]


def everything_reads(path):
    """Whether it does. Any error but `CorruptError` fails the test, as a crash would."""
    reads = [
        list,
        lambda ds: ds.to_arrow().validate(full=True),
        lambda ds: [list(ds[name]) for name in ("text", "ids")],
        lambda ds: ds[len(ds) // 2],
        lambda ds: list(ds.loader(4, shuffle=True, seed=1)),
        lambda ds: list(ds.pack(64, "ids")),
    ]
    failed = 0
    for read in reads:
        try:
            read(snapshot.load(path))
        except snapshot.CorruptError:
            failed += 1
    return not failed


def passes_verify(path):
    with contextlib.suppress(snapshot.CorruptError):
        return snapshot.verify(path)


def mutated(data, rng, start, stop):
    at = rng.randrange(start, stop)
    new = rng.choice(
        [bytes([data[at] ^ 1 << rng.randrange(8)]), b"\xff", b"\0", b"9", b"\xff\xff\xff\x7f", rng.randbytes(2)]
    )
    return (data[:at] + new + data[at + len(new) :])[: len(data)]


@pytest.mark.usefixtures("any_checksum_is_right")
@pytest.mark.parametrize(("rows", "part"), [(odd_rows, "all"), (wide_rows, "head"), (wide_rows, "tail")])
def test_fuzzed_chunks(path, rows, part):
    with no_early_flush():
        snapshot.save(iter(rows()), path, compression=None, flush_interval=600, exact=rows is odd_rows)
    (file,) = chunks(path)
    data, refused = file.read_bytes(), 0
    assert everything_reads(path) and passes_verify(path)
    tail = data.index(b"\xff\xff\xff\xff\0\0\0\0")
    span = {"all": (0, len(data)), "head": (0, 2500), "tail": (tail, len(data))}[part]
    for seed in range(ROUNDS):
        file.write_bytes(mutated(data, random.Random(seed), *span))
        try:
            reads, verifies = everything_reads(path), passes_verify(path)
            assert reads or not verifies
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
        refused += not verifies
    assert refused > ROUNDS / 10


@pytest.mark.usefixtures("any_checksum_is_right")
@pytest.mark.parametrize("what", ["copy", "lengths"])
def test_verify_compares_the_tail_with_the_rows(path, what):
    rows = wide_rows()
    write_at_once(path, pa.Table.from_pylist(rows), compression=None)
    (file,) = chunks(path)
    values = np.array([row["x"] for row in rows]) if what == "copy" else np.uint8([len(row["ids"]) for row in rows])
    before, found, after = file.read_bytes().rpartition(values.tobytes())
    assert found
    file.write_bytes(before + values[::-1].tobytes() + after)
    with pytest.raises(snapshot.CorruptError, match=r"than its rows|those of its rows"):
        snapshot.verify(path)


@pytest.mark.usefixtures("any_checksum_is_right")
def test_verify_compares_the_two_schemas_of_a_chunk(path):
    write(path, [{"first": 1}], compression=None)
    (file,) = chunks(path)
    file.write_bytes(b"other".join(file.read_bytes().rsplit(b"first", 1)))
    with pytest.raises(snapshot.CorruptError, match="another schema"):
        snapshot.verify(path)


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


def change_somewhere(record, rng):
    *keys, last = rng.choice(list(places(record))[1:])
    for key in keys:
        record = record[key]
    old = record[last]
    if isinstance(old, int) and rng.random() < 0.8:
        record[last] = rng.choice([0, old + 1, old - 1, old * 2, 2**31, 2**40, 2**63 - 1])
    elif isinstance(old, str) and old and rng.random() < 0.8:
        at = rng.randrange(len(old))
        record[last] = old[:at] + rng.choice("0fA/") + old[at + 1 :]
    elif rng.random() < 0.5:
        del record[last]
    else:
        record[last] = rng.choice([None, [], {}, "", 1, [[]]])


def test_fuzzed_records(path, tmp_path):
    original, rows = tmp_path / "original", [{"ids": [n] * (n % 4), "text": str(n)} for n in range(36)]
    write(original, rows[:32], each=2)  # enough records for a summary
    write(original, rows[32:], mode="append")
    snapshot.tag(original, "first", version=1)
    snapshot.delete(original, "text = '5'")
    shutil.copytree(original, path)
    files, refused = sorted(file for file in path.glob("manifest/**/*.json") if "rewrites" not in file.parts), 0
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        file = rng.choice(rng.choice([files, records(path)[-4:], [f for f in files if f not in records(path)]]))
        data = file.read_bytes()
        rewrite(path, file, lambda record, rng=rng: change_somewhere(record, rng))
        try:
            reads, verifies = everything_reads(path), passes_verify(path)
            assert reads or not verifies
            for call in (snapshot.status, snapshot.versions, lambda path: list(snapshot.load(path).with_row_ids())):
                with contextlib.suppress(snapshot.CorruptError):
                    call(path)
        except snapshot.FailedPreconditionError as error:
            assert "newer feature" in str(error)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
        else:
            refused += not verifies
        file.write_bytes(data)
    assert refused > ROUNDS / 4


def test_totals_that_no_chunk_could_hold(path):
    write(path, [[1, 2], [3]])
    rewrite(path, records(path)[1], lambda record: record["chunks"][0].update(totals={"value": [2**63 - 1, 2]}))
    with pytest.raises(snapshot.CorruptError, match="totals"):
        len(snapshot.load(path).pack(2))
