import concurrent.futures
import pickle
import subprocess
import sys

import filelock
import numpy as np
import pytest

import snapshot
from snapshot._read.fetch.cache import BlockCache
from tests.support.loading import count_reads, flat, ids, numbered

ROWS = 1500


@pytest.fixture
def remote(s3):
    """6 MB in 24 blocks."""
    numbered(s3.url, ROWS, width=4096, rows_in_a_chunk=750, compression=None, storage_options=s3.options)
    return lambda **options: snapshot.load(s3.url, storage_options=s3.options, **options)


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def test_neighbouring_blocks_share_requests_and_a_row_needs_one_block(remote):
    dataset = remote()
    reads = count_reads(dataset)
    assert dataset[1000]["id"] == 1000
    assert reads["requests"] == 2 and reads["bytes"] < 400_000
    assert sorted(flat(ids(dataset.loader(32, shuffle=True)))) == list(range(ROWS))
    assert reads["requests"] <= 8


def test_a_second_epoch_fetches_nothing_even_in_another_reader(remote, tmp_path):
    first = ids(remote(cache=tmp_path).loader(32, shuffle=True))
    dataset = pickle.loads(pickle.dumps(remote(cache=tmp_path)))
    reads = count_reads(dataset)
    assert ids(dataset.loader(32, shuffle=True)) == first
    assert [row["id"] for row in dataset] == list(range(ROWS))
    assert not reads


def test_damaged_copies_are_fetched_again(remote, tmp_path):
    expected = remote(cache=tmp_path).to_arrow()
    for number, file in enumerate(sorted(tmp_path.rglob("*.block"))):
        data = file.read_bytes()
        file.write_bytes([data, data[:-1], b"", bytes([data[0] ^ 1]) + data[1:]][number % 4])
    assert remote(cache=tmp_path).to_arrow().equals(expected)
    dataset = remote(cache=tmp_path)
    reads = count_reads(dataset)
    assert dataset.to_arrow().equals(expected) and not reads


def test_a_snapshot_made_again_at_one_path_is_not_mistaken(tmp_path):
    import fsspec

    for value in (1, 2):
        snapshot.save([np.full(10, value)], "memory://cached-twice")
        assert snapshot.load("memory://cached-twice", cache=tmp_path)[0].tolist() == [value] * 10
        fsspec.filesystem("memory").rm("/cached-twice", recursive=True)


READER = """
import sys, snapshot
dataset = snapshot.load(sys.argv[1], cache=sys.argv[2], cache_bytes="2MB")
for epoch in range(3):
    batches = list(dataset.loader(32, shuffle=True, seed=epoch))
    assert all((batch["x"] == batch["id"][:, None]).all() for batch in batches) and len(batches) == 47
"""


def test_processes_share_the_limit_and_spare_other_files(remote, s3, tmp_path, monkeypatch):
    for name, value in s3.env.items():
        monkeypatch.setenv(name, value)
    others = [tmp_path / "notes.txt", tmp_path / "snapshot-blocks" / "mine.block"]
    others[1].parent.mkdir()
    for file in others:
        file.write_bytes(b"")
    readers = [subprocess.Popen([sys.executable, "-c", READER, s3.url, tmp_path]) for _ in range(2)]
    assert [reader.wait() for reader in readers] == [0, 0]
    assert 1_000_000 < size_of(tmp_path) <= 2_000_000
    assert remote(cache=tmp_path, cache_bytes=1000)[0]["id"] == 0
    assert size_of(tmp_path) <= 1000
    assert all(file.exists() for file in others)


def test_a_cache_that_breaks_does_not_stop_reading(remote, tmp_path, capsys):
    dataset = remote(cache=tmp_path)
    (tmp_path / "snapshot-blocks").rename(tmp_path / "elsewhere")
    (tmp_path / "snapshot-blocks").write_text("a file in the way")
    assert len(dataset.to_arrow()) == ROWS
    assert "cannot add to the cache" in capsys.readouterr().err


def test_a_frozen_holder_of_the_lock_slows_one_read_only(remote, tmp_path, capsys, monkeypatch):
    dataset, waits = remote(cache=tmp_path), []
    acquire = filelock.FileLock.acquire
    with filelock.FileLock(tmp_path / "snapshot-blocks" / "lock"):
        monkeypatch.setattr(
            filelock.FileLock, "acquire", lambda lock, **how: waits.append(how["timeout"]) or acquire(lock, **how)
        )
        assert len(dataset.to_arrow()) == ROWS
    assert waits[0] and len(waits) > 1 and not any(waits[1:])
    assert capsys.readouterr().err.count("keeps it locked") == 1


def test_threads_never_give_up_on_each_other(tmp_path, monkeypatch):
    monkeypatch.setattr("snapshot._read.fetch.cache._LOCK_PATIENCE", 0)
    cache = BlockCache(str(tmp_path), None)
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda i: cache.put("a", [(i, b"%d" % i * 9999)]), range(200)))
    assert all(cache.get("a", i) == b"%d" % i * 9999 for i in range(200))


def test_a_snapshot_on_a_disk_is_not_copied(path, tmp_path):
    numbered(path, 10)
    assert len(list(snapshot.load(path, cache=tmp_path / "cache"))) == 10
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("options", [{"cache_bytes": 1000}, {"cache": True}, {"cache": "memory://cache"}])
def test_bad_arguments(path, options):
    with pytest.raises(snapshot.InvalidArgumentError, match="cache"):
        snapshot.load(path, **options)
