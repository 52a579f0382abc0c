"""The first shuffled batches come before the rest of their window."""

import threading

import numpy as np
import pytest

import snapshot
from snapshot._read.dataset import rows_of
from snapshot._read.fetch import block_buffer, executor, leading
from snapshot._read.fetch.stocks import StockReader
from tests.support.loading import count_reads, flat, ids, numbered


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    numbered(path := tmp_path_factory.mktemp("leading") / "rows", 10_000, width=4096, compression="none")
    return path


def halves(dataset):
    return snapshot.mix({"a": dataset[:4900], "b": dataset[5100:]}, stop=9000)


@pytest.mark.parametrize("options", [{}, {"shuffle_bytes": "24MiB"}, {"rank": 1, "world_size": 2}])
@pytest.mark.parametrize("is_mixed", [False, True])
def test_they_change_neither_the_order_nor_the_bytes_read(saved, monkeypatch, options, is_mixed):
    def epoch():
        layout = rows_of(dataset := snapshot.load(saved)).layout()
        layout.blocks_of(np.arange(len(layout.sizes)))  # or both halves might read an index at once
        reads = count_reads(dataset)
        return ids((halves(dataset) if is_mixed else dataset).loader(16, shuffle=True, **options)), reads["bytes"]

    plain = epoch()
    monkeypatch.setattr(leading, "_LEAST_BYTES_ON_DISK", 0)
    assert epoch() == plain


def test_the_first_batch_needs_only_its_own_blocks(saved, monkeypatch):
    monkeypatch.setattr(leading, "_LEAST_BYTES_ON_DISK", 0)
    read_at_each_buffer, loaded = [], executor._loaded

    def watched(span, start, buffer):
        read_at_each_buffer.append((buffer.rows, reads["bytes"]))
        return loaded(span, start, buffer)

    monkeypatch.setattr(executor, "_loaded", watched)
    reads = count_reads(dataset := snapshot.load(saved))
    assert sorted(flat(ids(dataset.loader(16, shuffle=True)))) == list(range(10_000))
    assert [rows for rows, _ in read_at_each_buffer] == [16, 48, 9936]
    assert read_at_each_buffer[0][1] < reads["bytes"] / 8


def test_and_so_does_a_mixtures(saved, monkeypatch):
    monkeypatch.setattr(leading, "_LEAST_BYTES_ON_DISK", 0)
    read_at_each_span, load = [], StockReader.load
    monkeypatch.setattr(StockReader, "load", lambda *each: (load(*each), read_at_each_span.append(reads["bytes"]))[0])
    reads = count_reads(dataset := snapshot.load(saved))
    assert len(set(flat(ids(halves(dataset).loader(16, shuffle=True))))) == 9000
    assert read_at_each_span[0] < reads["bytes"] / 8


@pytest.mark.parametrize(("width", "in_the_loop"), [(256, False), (16, True)])
def test_the_loop_seals_only_what_would_be_copied(path, monkeypatch, width, in_the_loop):
    columns = {str(number): np.zeros((4000, width // 4), np.float32) for number in range(1024 // width)}
    snapshot.save(columns, path)
    monkeypatch.setattr(executor, "_SMALL_COPY", 0)
    threads, seal = set(), block_buffer.BlockBuffer.seal
    monkeypatch.setattr(
        block_buffer.BlockBuffer, "seal", lambda it: threads.add(threading.current_thread()) or seal(it)
    )
    batches = snapshot.load(path).loader(1000, shuffle=True)
    assert len(list(batches)) == 4
    assert (threading.current_thread() in threads) == in_the_loop and threads
