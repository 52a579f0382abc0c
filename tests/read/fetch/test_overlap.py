"""A loop that waits for a bucket has two windows read at once, and still holds no more than two."""

import threading
import weakref

import pytest

import snapshot
from snapshot._format import frames
from snapshot._read.fetch.blocks import THREADS_ON_DISK
from snapshot._read.rows.stored import Stored
from tests.support.loading import flat, ids, numbered

OPTIONS = {"shuffle": True, "shuffle_bytes": "1MiB"}


@pytest.fixture
def far(s3):
    return numbered(s3.url, 1500, width=4096, storage_options=s3.options)


class Windows:
    """Calls `before(number)` as the read of each begins."""

    def __init__(self, monkeypatch, before=lambda number: None):
        self.begun, self.most_held, held, lock, load = 0, 0, set(), threading.Lock(), Stored.load

        def watched(*arguments):
            with lock:
                number, self.begun = self.begun, self.begun + 1
                held.add(number)
                self.most_held = max(self.most_held, len(held))
            before(number)
            weakref.finalize(buffer := load(*arguments), held.discard, number)
            return buffer

        monkeypatch.setattr(Stored, "load", watched)


def test_the_window_after_begins_before_the_next_has_come(far, monkeypatch):
    expected, both = ids(far.loader(16, **OPTIONS)), threading.Barrier(2, timeout=60)
    windows = Windows(monkeypatch, lambda number: number in (1, 2) and both.wait())
    assert ids(far.loader(16, **OPTIONS)) == expected and sorted(flat(expected)) == list(range(1500))
    assert windows.begun > 4 and windows.most_held == 2


def test_a_look_reads_one_window_ahead(far, monkeypatch):
    windows, batches = Windows(monkeypatch), iter(far.loader(16, **OPTIONS))
    next(batches)
    batches.close()
    assert windows.begun in (1, 2)


def test_an_error_comes_after_the_rows_before_it(far, monkeypatch):
    expected, has_failed = ids(far.loader(16, **OPTIONS)), threading.Event()

    def third_fails_before_the_second_comes(number):
        if number == 2:
            has_failed.set()
            raise snapshot.StorageError("gone")
        assert number != 1 or has_failed.wait(60)

    Windows(monkeypatch, third_fails_before_the_second_comes)
    got = []
    with pytest.raises(snapshot.StorageError, match="gone"):
        got.extend(batch["id"].tolist() for batch in far.loader(16, **OPTIONS))
    assert got == expected[: len(got)] and len(expected) / 4 < len(got) < len(expected) / 2


def test_few_threads_decompress_however_many_fetch(far, monkeypatch):
    threads = set()

    def decompress_all(codec, some, *arguments):
        if sum(frame.raw_size for frame in some) > 1 << 16:  # not an index
            threads.add(threading.current_thread())
        return frames.decompress_all(codec, some, *arguments)

    monkeypatch.setattr("snapshot._read.fetch.frames.decompress_all", decompress_all)
    assert len(next(iter(far.loader(16, shuffle=True, shuffle_bytes="3MiB")))["id"]) == 16
    assert 0 < len(threads) <= THREADS_ON_DISK + 1  # a lone request is its reader's own
