"""Files that change or fail under a reader. Nothing is mapped, so none of it is a signal."""

import errno
import fcntl
import gzip
import io
import os
import pathlib

import numpy as np
import pyarrow as pa
import pytest

import snapshot
from snapshot._storage.store import open_store
from tests.support.loading import numbered
from tests.support.processes import output_of
from tests.write.sources.reading import plan

CUT_SHORT = """
import os, pathlib, sys, snapshot
table = snapshot.load(sys.argv[1]).to_arrow()
batches = iter(snapshot.load(sys.argv[1]).loader(8, shuffle=True, shuffle_bytes="4MB"))
next(batches)
for chunk in pathlib.Path(sys.argv[1]).glob("streams/*/*"):
    os.truncate(chunk, 0)
print(table["id"].to_pylist() == list(range(4000)))
try:
    print(sum((batch["x"] == batch["id"][:, None]).all() for batch in batches))
except snapshot.CorruptError:
    print("damaged")
"""


def test_a_chunk_cut_short_under_its_readers(path):
    numbered(path, 4000, width=4096, rows_in_a_chunk=500, compression=None)
    assert output_of(CUT_SHORT, path).split() in (["True", "damaged"], ["True", "499"])


def test_a_read_error_is_a_storage_error_and_a_short_read_is_nothing(path, monkeypatch, steady_clock):
    expected = numbered(path, 1000, width=4096, compression=None).to_arrow()
    pread, preadv = os.pread, os.preadv
    monkeypatch.setattr(os, "pread", lambda file, count, at: pread(file, count // 2, at))
    monkeypatch.setattr(os, "preadv", lambda file, buffers, at: preadv(file, [buffers[0][:50_000]], at))
    assert snapshot.load(path).to_arrow().equals(expected)

    def fail(*_):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    monkeypatch.setattr(os, "preadv", fail)
    with pytest.raises(snapshot.StorageError, match="Input/output error"):
        snapshot.load(path).to_arrow()


def test_no_input_is_mapped(tmp_path, monkeypatch):
    monkeypatch.setattr("snapshot._write.sources.formats.npy._COLUMN_READ_BYTES", 3 << 20)
    array = np.asfortranarray(np.arange(2_400_000, dtype=np.int32).reshape(-1, 20, 30))
    np.save(tmp_path / "a.npy", array)
    table = pa.table({"x": np.zeros(9 << 20)})
    with pa.ipc.new_file(tmp_path / "a.arrow", table.schema) as writer:
        writer.write(table)
    for name in ("a.npy", "a.arrow"):
        source = plan(tmp_path / name)
        for _ in source.read(0, source.units):
            assert name not in pathlib.Path("/proc/self/maps").read_text()
    snapshot.save(tmp_path / "a.npy", tmp_path / "saved")
    assert np.array_equal(np.stack(list(snapshot.load(tmp_path / "saved"))), array)


def test_a_read_error_in_an_input_is_not_blamed_on_its_content(tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", np.zeros((4, 4), order="F") + np.arange(4)[:, None])
    with pa.ipc.new_file(tmp_path / "a.arrow", pa.schema({"x": pa.int8()})) as writer:
        writer.write(pa.table({"x": pa.array([1], pa.int8())}))
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(b"a\n"))
    (tmp_path / "a.jsonl").write_text("1\n" * 50_000)
    (tmp_path / "small.jsonl").write_text("1\n")
    for name in ("a.npy", "a.arrow", "a.txt.gz", "a.jsonl"):
        source = plan(tmp_path / name)
        list(source.read(0, source.units))
        with monkeypatch.context() as patch, pytest.raises(snapshot.StorageError, match=f"{name}.*Input/output error"):
            patch.setattr(io, "FileIO", FailingFile)
            patch.setattr(pa, "OSFile", lambda path: pa.PythonFile(FailingFile(path), "r"))
            patch.setattr(os, "preadv", FailingFile.read)
            list(source.read(0, source.units))
    monkeypatch.setattr(io, "FileIO", FailingFile)
    with pytest.raises(snapshot.StorageError, match=r"small.jsonl.*Input/output error"):  # it is read once, whole
        snapshot.save(tmp_path / "small.jsonl", tmp_path / "saved")


class FailingFile(io.FileIO):
    def read(self, *_):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    readinto = readall = read


@pytest.mark.parametrize(("error", "plain_syncs"), [(None, 0), (errno.ENOTSUP, 2)])
def test_macos_is_asked_to_empty_the_drives_cache(tmp_path, monkeypatch, error, plain_syncs):
    full, plain = [], []

    def control(descriptor, command):
        full.append(command)
        if error:
            raise OSError(error, os.strerror(error))

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", plain.append)
    open_store(tmp_path).create("a", b"a")
    assert (full, len(plain)) == ([51, 51], plain_syncs)
