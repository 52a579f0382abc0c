"""Upserts into chunks of many blocks."""

from unittest import mock

import numpy as np
import pyarrow as pa
import pytest

import snapshot
from snapshot._read.fetch.blocks import BlockReader
from snapshot._write.rewrite import upsert
from snapshot._write.rewrite.source import GroupSource
from tests.support.upkeep import files_of

ROWS = 12_000


def row(i):
    text = f"row {i} " * 30
    return {"i": 2 * i, "text": text, "ids": [i % 200] * (i % 9), "label": i % 5, "tag": f"<{i}>", "at": i}


def index_of(path):
    return snapshot.load(path)._rows.reader.index(0)


def save_as_one_chunk(rows, path, **options):
    with mock.patch("snapshot._write.workers.background._FIRST_FLUSH", 1000):
        snapshot.save(pa.Table.from_pylist(rows).to_reader(), path, flush_interval=1000, **options)


@pytest.fixture
def rows(path, request):
    rows = list(map(row, range(ROWS)))
    save_as_one_chunk(rows, path, compression=getattr(request, "param", "zstd"))
    assert len(files_of(path)) == 1 < len(index_of(path).blocks) - 8
    return rows


@pytest.fixture
def never_whole(monkeypatch):
    monkeypatch.setattr(GroupSource, "batches", lambda *_: pytest.fail("the whole chunk was decoded"))


def check(path, rows, given):
    snapshot.upsert(path, given, "i")
    for each in given:
        rows[each["i"] // 2].update(each)
    ds = snapshot.load(path)
    assert list(ds) == rows
    for name in rows[0]:
        assert [each[name] for each in snapshot.load(path, columns=[name])] == [each[name] for each in rows]
    snapshot.verify(path)


@pytest.mark.parametrize("rows", ["zstd", "gzip", None], indirect=True)
def test_other_blocks_are_carried_over(path, rows, never_whole):
    check(
        path, rows, [{"i": 2 * i, "text": "short", "ids": [1] * 300, "label": 9, "at": 3} for i in (0, 5000, ROWS - 1)]
    )
    assert list(index_of(path).tail.ranges) == ["i"]
    assert pa.ipc.open_stream(pa.input_stream(path / files_of(path)[0])).read_all()["text"][5000].as_py() == "short"


@pytest.mark.parametrize("values", [{"ids": [70_000]}, {"label": 0.5}, {"more": 1}, {"text": "long" * 1_000_000}])
def test_a_value_that_does_not_fit_the_chunk_has_it_encoded_anew(path, rows, values):
    rows[:] = [dict.fromkeys(values) | each for each in rows]
    check(path, rows, [{"i": 4000} | values])


@pytest.mark.parametrize("empty_blocks", [0, 2])
def test_a_replaced_value_is_not_left_in_the_padding_of_an_earlier_block(path, never_whole, empty_blocks):
    def save(tags):
        rows = [row(i) | {"tag": tags.get(i, "")} for i in range(ROWS)]
        save_as_one_chunk(rows, path, compression=None, mode="overwrite")
        return np.cumsum(index_of(path).blocks["rows"]).tolist()

    starts = save({0: "x", 1: "as long."})
    secret = starts[2 + empty_blocks]
    assert save({starts[1] + 9: "x", secret: "<secret>"}) == starts
    assert (path / files_of(path)[0]).read_bytes().count(b"<secret>") > 2, "it is in a block, the tail and padding"
    snapshot.upsert(path, [{"i": 2 * secret, "tag": "gone"}], "i")
    snapshot.prune(path, older_than=0)
    assert not any(b"<secret>" in file.read_bytes() for file in path.rglob("*") if file.is_file())


def test_a_damaged_block_is_not_carried_over(path, rows):
    file, offset = path / files_of(path)[0], int(index_of(path).blocks["offset"][-1])
    data = bytearray(file.read_bytes())
    data[offset + 20] ^= 1
    file.write_bytes(data)
    with pytest.raises(snapshot.SnapshotError, match="checksum"):
        snapshot.upsert(path, [{"i": 0, "text": "mended"}], "i")
    assert len(snapshot.versions(path)) == 1


@pytest.fixture
def fetched(monkeypatch):
    """For each read, its snapshot and how many blocks it had."""
    reads, fetch = [], BlockReader.fetch

    def counting(self, chunk, first, stop, *rest, **options):
        reads.append((self.version.store.url, stop - first))
        return fetch(self, chunk, first, stop, *rest, **options)

    monkeypatch.setattr(BlockReader, "fetch", counting)
    return reads


def test_only_the_blocks_of_the_given_keys_are_searched(path, rows, fetched):
    done = snapshot.upsert(path, [{"i": key} for key in (-1, 9000, 9001, 10**12)], "i")
    assert (done.updated, done.added) == (1, 3)
    assert sum(count for url, count in fetched if url == str(path)) == 2, "its key, and then its values"


def test_keys_are_found_at_the_edges_of_blocks(path, rows):
    starts = np.cumsum(index_of(path).blocks["rows"]).tolist()[:-1]
    check(path, rows, [{"i": 2 * i, "label": 7} for i in (starts[1], starts[4] - 1)])
    save_as_one_chunk(rows[-1:] + [row(i) for i in range(ROWS, ROWS + 3000)], path, mode="append")
    with pytest.raises(snapshot.InvalidArgumentError, match=f"twice in .* rows {ROWS - 1:,} and {ROWS:,}"):
        snapshot.upsert(path, [{"i": 0, "label": 8}], "i")


@pytest.mark.parametrize("exact", [False, True])
def test_many_rows_in_random_order_are_sorted_first(path, monkeypatch, exact):
    monkeypatch.setattr(upsert, "_BYTES_SORTED_AT_ONCE", 20_000)
    monkeypatch.setattr(upsert, "_MOST_RUNS", 4)
    wanted, read_rows = [], upsert.read_rows

    def noting(rows, numbers):
        wanted.append((rows.name(), numbers))
        return read_rows(rows, numbers)

    monkeypatch.setattr("snapshot._write.rewrite.patching.read_rows", noting)
    rows = list(map(row, range(600)))
    snapshot.save(rows[:500], path, exact=exact, chunk_bytes=20_000)
    order = np.random.default_rng(0).permutation(600).tolist()
    given = [{"i": 2 * i, "text": rows[i]["text"].upper()} | ({"label": -i} if i % 2 else {}) for i in order]
    snapshot.upsert(path, given, "i")
    by_key = {each["i"]: each for each in given}
    added = [({} if exact else dict.fromkeys(rows[0])) | each for each in given if each["i"] >= 1000]
    assert list(snapshot.load(path)) == [each | by_key[each["i"]] for each in rows[:500]] + added
    sorted_copy = wanted[-1][0]
    assert max((np.diff(np.sort(numbers)) > 1).sum() for name, numbers in wanted if name == sorted_copy) < 4
