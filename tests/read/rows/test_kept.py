import multiprocessing
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import snapshot
from snapshot._read.rows import kept
from snapshot._storage.store import open_store
from snapshot._table.kept import once
from tests.support.loading import count_reads

SHARES = {"train": 0.8, "test": 0.2}
VIEWS = {
    "sql": lambda ds: ds.filter("a > 3"),
    "other constant": lambda ds: ds.filter("a > 4"),
    "renamed": lambda ds: ds.rename_columns({"a": "b", "b": "a"}).filter("a > 3"),
    "expression": lambda ds: ds.filter((pc.field("b") > 3) & pc.field("a").isin([1, 5])),
    "slice": lambda ds: ds[7:].filter("a > 3"),
    "stacked": lambda ds: ds.filter("b > 1").filter("b < 9").filter("a > 3"),
    "stacked on others": lambda ds: ds.filter("b > 2").filter("b < 9").filter("a > 3"),
    "by": lambda ds: ds.filter("a > 0").split(SHARES, by="id")["train"],
    "unique": lambda ds: ds.unique(["a", "b"]),
    "other unique": lambda ds: ds.unique("a"),
    "part": lambda ds: ds.split(SHARES)["train"].pack(8, "tokens"),
    "other seed": lambda ds: ds.split(SHARES, seed=1)["train"].pack(8, "tokens"),
    "filtered part": lambda ds: ds.filter("a > 3").split(SHARES)["train"].pack(8, "tokens", eos=0),
    "whole": lambda ds: ds.pack(8, "tokens", mode="whole"),
    "truncated": lambda ds: ds.pack(4, "tokens", mode="whole", overflow="truncate"),
}


@pytest.fixture(autouse=True)
def any_size(monkeypatch):
    monkeypatch.setattr(kept, "_WORTH_ROWS", 1)


def save(path, seed, mode):
    numbers = np.random.default_rng(seed).integers(0, 10, (200, 2)).tolist()
    rows = [{"id": i, "a": a, "b": b, "tokens": [i + 1] * (a % 7)} for i, (a, b) in enumerate(numbers)]
    snapshot.save(rows, path, mode=mode)


def files(path):
    return sorted(file for file in Path(path, "kept").rglob("*") if file.is_file())


def unkept(view, path):
    with mock.patch.object(kept, "_WORTH_ROWS", 10**9):
        return view(snapshot.load(path)).to_arrow()


def test_the_next_start_reads_no_rows_and_nothing_kept_is_stale(path):
    for change in (
        lambda: save(path, 0, "create"),
        lambda: save(path, 1, "overwrite"),
        lambda: snapshot.upsert(path, [{"id": i, "a": 9, "tokens": [1]} for i in range(0, 200, 3)], "id"),
    ):
        change()
        for name, view in VIEWS.items():
            expected, first, ds = unkept(view, path), view(snapshot.load(path)), snapshot.load(path)
            assert first.to_arrow() == expected, name
            reads = count_reads(ds)
            assert len(again := view(ds)) == len(expected) and not reads, name
            assert again.to_arrow() == expected and getattr(again, "stats", 0) == getattr(first, "stats", 0), name
    assert {file.suffix for file in files(path)} == {".bin"}
    snapshot.verify(path)
    assert snapshot.prune(path, dry_run=True).files and files(path)
    snapshot.prune(path)
    assert not files(path)


def test_code_is_never_taken_for_the_same(path):
    save(path, 0, "create")
    least = [0]
    doc = {"summary": "", "description": ""}
    pc.register_scalar_function(
        lambda _, a: pc.greater(a, least[0]), "is_past_the_least", doc, {"a": pa.int64()}, pa.bool_()
    )
    for least[0] in (2, 6):
        for condition in (lambda row: row["a"] > least[0], pc.Expression._call("is_past_the_least", [pc.field("a")])):
            view = snapshot.load(path).filter(condition).filter("b > 3")
            assert list(view) == [row for row in snapshot.load(path) if row["a"] > least[0] and row["b"] > 3]


def test_a_damaged_or_misplaced_file_is_worked_out_again(path):
    save(path, 0, "create")
    len(VIEWS["other constant"](snapshot.load(path)))
    (other,) = files(path)
    expected = VIEWS["sql"](snapshot.load(path)).to_arrow()
    (file,) = set(files(path)) - {other}
    good = file.read_bytes()
    for damaged in (b"", good[:-1], good[:-3] + bytes([good[-3] ^ 1]) + good[-2:], other.read_bytes()):
        file.write_bytes(damaged)
        assert VIEWS["sql"](snapshot.load(path)).to_arrow() == expected and file.read_bytes() == good


def test_a_store_that_cannot_be_written_is_read_as_ever(path):
    save(path, 0, "create")
    Path(path, "kept").write_text("in the way, even for root")
    assert VIEWS["whole"](snapshot.load(path)).to_arrow() == unkept(VIEWS["whole"], path)


def test_of_many_that_start_together_one_does_the_work(place):
    calls, store = [], open_store(place.url, place.options)

    def work():
        calls.append(1)
        time.sleep(0.2)
        return [b"result"]

    with ThreadPoolExecutor(8) as ranks:
        assert list(ranks.map(lambda _: once(store, "key", work), range(8))) == [[b"result"]] * 8
    assert len(calls) == 1 and store.walk("kept") == ["kept/key.bin"]


def die_at_work(path):
    once(open_store(path), "key", lambda: os.kill(os.getpid(), signal.SIGKILL))


def test_another_takes_over_from_one_that_fails_or_is_killed(path):
    with pytest.raises(ZeroDivisionError):
        once(open_store(path), "key", lambda: 1 / 0)
    assert not files(path)
    (process := multiprocessing.get_context("spawn").Process(target=die_at_work, args=(path,))).start()
    process.join()
    assert process.exitcode == -signal.SIGKILL and files(path)
    assert once(open_store(path), "key", lambda: [b"ours"]) == once(open_store(path), "key", list) == [b"ours"]
