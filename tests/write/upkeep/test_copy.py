import contextlib
import functools
import http.server
import importlib
import itertools
import os
import pathlib
import random
import shutil
import signal

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem
from pyarrow.compute import field

import snapshot
from snapshot._storage.store import Store, open_store
from tests.support import proxy
from tests.support.processes import running
from tests.support.upkeep import files_of, rows, stored_chunks, write_chunks, write_rows


@pytest.fixture
def source(tmp_path):
    """Version 1 is tagged, 2 is pruned, and 4 has rows deleted."""
    path = tmp_path / "source"
    snapshot.save(rows(0, 20), path, chunk_bytes=200)
    snapshot.tag(path, "first")
    write_rows(path, 100, 110, mode="overwrite")
    write_rows(path, 200, 230, each=2, mode="overwrite")
    snapshot.prune(path, older_than=0)
    snapshot.delete(path, field("i") == 203)
    return path


def contents(path, options=None):
    versions = snapshot.versions(path, storage_options=options)
    load = functools.partial(snapshot.load, path, storage_options=options)
    kept = [each.version for each in versions if not each.pruned]
    return versions, {version: list(load(version=version).with_row_ids()) for version in kept}


@pytest.fixture
def written(monkeypatch):
    """The names that are written from now on."""
    names = []
    request = Store.request

    def noting(store, verb, name, *rest):
        names.extend([name] * (verb == "write"))
        return request(store, verb, name, *rest)

    monkeypatch.setattr(Store, "request", noting)
    return names


def test_versions_tags_ids_and_states_come_along(source, place, tmp_path):
    loader = snapshot.load(source).loader(4, shuffle=True, format="python")
    next(batches := iter(loader))
    state, rest = loader.state_dict(), list(batches)
    status = snapshot.copy(source, place.url, destination_options=place.options)
    assert (status.state, status.version, status.rows) == ("finished", 4, 29)
    assert contents(place.url, place.options) == contents(source)
    assert stored_chunks(place.url, place.options) == stored_chunks(source)
    snapshot.verify(place.url, storage_options=place.options)
    resumed = snapshot.load(place.url, storage_options=place.options).loader(4, shuffle=True, format="python")
    resumed.load_state_dict(state)
    assert list(resumed) == rest
    snapshot.copy(place.url, tmp_path / "back", storage_options=place.options)
    write_rows(tmp_path / "back", 300, 301)
    assert snapshot.verify(tmp_path / "back").rows == 30


def test_a_second_run_copies_only_what_is_new_and_removes_nothing(source, path, written):
    snapshot.copy(source, path)
    snapshot.tag(path, "mine")
    write_rows(source, 400, 410, mode="overwrite")
    snapshot.untag(source, "first")
    snapshot.tag(source, "latest")
    snapshot.prune(source, older_than=0)
    written.clear()
    snapshot.copy(source, path)
    assert [name for name in written if name.startswith("streams/")] == files_of(source)
    tags = {each.version: each.tags for each in snapshot.versions(path) if not each.pruned}
    assert tags == {1: [], 3: [], 4: ["mine"], 5: ["latest"]}
    snapshot.verify(path)
    written.clear()
    snapshot.copy(source, path)
    assert [name.rpartition("/")[2] for name in written] == ["copying"]


class Stop(BaseException):
    pass


@pytest.mark.parametrize("has_version_1", [False, True])
def test_wherever_it_stops_only_whole_versions_show(tmp_path, monkeypatch, has_version_1):
    source, start = tmp_path / "source", tmp_path / "start"
    write_rows(source, 0, 4)
    snapshot.copy(source, start) if has_version_1 else start.mkdir()
    for first in (10, 20):
        write_rows(source, first, first + 4, each=2, mode="overwrite")
    snapshot.prune(source, older_than=0)
    snapshot.tag(source, "newest")
    monkeypatch.setattr(os, "fsync", lambda _: None)
    request = Store.request
    for allowed in itertools.count():
        writes, path = itertools.count(), shutil.copytree(start, tmp_path / str(allowed))

        def stopping(store, verb, *rest, writes=writes, allowed=allowed):
            if verb in ("write", "delete") and next(writes) >= allowed:
                raise Stop
            return request(store, verb, *rest)

        with monkeypatch.context() as patch:
            patch.setattr(Store, "request", stopping)
            try:
                snapshot.copy(source, path)
                break
            except Stop:
                pass
        try:
            assert list(snapshot.load(path)) in (rows(0, 4), rows(20, 24))
            assert list(snapshot.load(path, partial=True)) != rows(10, 14)
            assert all(len(kept) == 4 for kept in contents(path)[1].values())
        except snapshot.NotFoundError:
            assert not has_version_1
        with contextlib.suppress(snapshot.WaitTimeoutError):
            assert list(snapshot.load(path, wait=True, timeout=0)) in (rows(0, 4), rows(20, 24))
        snapshot.copy(source, path)
        assert (snapshot.verify(path).version, list(snapshot.load(path, version="newest"))) == (3, rows(20, 24))
    assert allowed > 8


KILLED_COPY = """
    import itertools, os, signal, sys, snapshot
    from snapshot._storage.store import Store

    source, destination, folder = sys.argv[1:]
    request, count = Store.request, itertools.count()

    def request_and_die(store, verb, name, *rest):  # while other threads are in the middle of theirs
        result = request(store, verb, name, *rest)
        is_stored = store.url == destination and verb == {"streams": "read", "manifest": "write"}[folder]
        if is_stored and name.startswith(folder) and next(count) == 5:  # a chunk's size is read back
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    Store.request = request_and_die
    snapshot.copy(source, destination)
"""


@pytest.mark.parametrize("upwards", [True, False])
def test_it_survives_kills(s3, tmp_path, upwards, written):
    write_rows(tmp_path / "made", 0, 48, each=2)
    snapshot.copy(tmp_path / "made", tmp_path / "disk" if upwards else s3.url, destination_options=s3.options)
    source, destination = (tmp_path / "disk", s3.url) if upwards else (s3.url, tmp_path / "disk")
    for folder in ("streams", "manifest"):
        with running(KILLED_COPY, source, destination, folder, env=s3.env) as process:
            assert process.wait() == -signal.SIGKILL
        with pytest.raises(snapshot.NotFoundError, match="run it again"):
            snapshot.load(destination, storage_options=s3.options)
    written.clear()
    snapshot.copy(source, destination, storage_options=s3.options, destination_options=s3.options)
    assert not any(name.startswith("streams") for name in written)
    assert list(snapshot.load(destination, storage_options=s3.options)) == rows(0, 48)
    assert stored_chunks(destination, s3.options) == stored_chunks(tmp_path / "made")


def test_damage_anywhere_in_a_chunk_is_not_copied(tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.import_module("snapshot._write.upkeep.copy"), "_PIECE_BYTES", 100_000)
    chance = random.Random(0)
    write_chunks(tmp_path / "source", [[{"n": n, "blob": chance.randbytes(2000), "ids": [n]} for n in range(300)]])
    (chunk,) = (tmp_path / "source").glob("streams/*/*")
    whole = chunk.read_bytes()
    for place in [0, 1000, len(whole) // 2, *range(len(whole) - 1, len(whole) - 6000, -250)]:
        chunk.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(snapshot.CorruptError, match=chunk.name):
            snapshot.copy(tmp_path / "source", tmp_path / "copy")
    assert stored_chunks(tmp_path / "copy") == []
    chunk.write_bytes(whole)
    snapshot.copy(tmp_path / "source", tmp_path / "copy")
    assert (tmp_path / "copy" / chunk.relative_to(tmp_path / "source")).read_bytes() == whole


def test_an_unfinished_version_is_left_out(source, path, capsys):
    snapshot.save(rows(0, 3), source, mode="append", finish=False)
    assert snapshot.copy(source, path).version == 4
    assert "version 5" in capsys.readouterr().err
    snapshot.finish(source)
    assert snapshot.copy(source, path).rows == 32
    snapshot.save(rows(0, 3), path.with_name("open"), finish=False)
    with pytest.raises(snapshot.NotFinishedError):
        snapshot.copy(path.with_name("open"), path.with_name("nothing"))


def test_nothing_is_written_over(source, tmp_path):
    write_rows(tmp_path / "other", 0, 1)
    (tmp_path / "files").mkdir()
    (tmp_path / "files" / "notes.txt").touch()
    snapshot.copy(source, tmp_path / "changed")
    write_rows(tmp_path / "changed", 0, 1)
    for _ in range(2):  # when it is ahead, and when both have moved on
        for name, words in {"other": "another snapshot", "files": "notes.txt", "changed": "would lose"}.items():
            before = open_store(tmp_path / name).walk()
            with pytest.raises(snapshot.AlreadyExistsError, match=words):
                snapshot.copy(source, tmp_path / name)
            assert open_store(tmp_path / name).walk() == before
        write_rows(source, 5, 6)


def test_from_a_web_server_to_a_store_without_atomic_writes(source, tmp_path):
    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    class Plain(LocalFileSystem):
        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("plain://"))

    fsspec.register_implementation("plain", Plain, clobber=True)
    destination = f"plain://{tmp_path}/plain"
    with proxy.serving(functools.partial(Quiet, directory=tmp_path)) as address:
        snapshot.copy(f"{address}/source", destination)
        write_rows(source, 0, 1)
        snapshot.copy(f"{address}/source", destination)
    assert contents(tmp_path / "plain") == contents(source)
    snapshot.verify(tmp_path / "plain")


@pytest.mark.parametrize("name", ["format-1", "format-2", "history"])
def test_snapshots_of_earlier_releases(name, tmp_path):
    found = sorted((pathlib.Path(__file__).parents[2] / "golden" / name).rglob("snapshot.json"))
    copied = 0
    for number, file in enumerate(found):
        with contextlib.suppress(snapshot.NotFinishedError, snapshot.FailedPreconditionError):  # stopped saves, queues
            snapshot.copy(file.parent, tmp_path / str(number))
            snapshot.verify(tmp_path / str(number))
            assert snapshot.versions(tmp_path / str(number)) == snapshot.versions(file.parent)
            copied += 1
    assert copied > len(found) / 2


def test_a_takedown_reaches_a_copy_that_is_copied_to_and_pruned(tmp_path):
    def keep(name):
        return {"user": name} if name != "SECRET item" else int(name)

    def holders(folder):
        return [file for file in folder.rglob("*") if file.is_file() and b"SECRET" in file.read_bytes()]

    source, copy = tmp_path / "source", tmp_path / "copy"
    snapshot.save(["a", "SECRET row", "SECRET item"], source, map=keep, max_errors=1, compression=None)
    snapshot.tag(source, "paper")
    snapshot.copy(source, copy)
    snapshot.delete(source, "user = 'SECRET row'")
    snapshot.untag(source, "paper")
    snapshot.prune(source, older_than=0)
    snapshot.copy(source, copy)
    assert holders(copy)
    assert snapshot.prune(copy, older_than=0).tags_with_deleted_rows == []
    snapshot.copy(source, copy)
    snapshot.copy(source, tmp_path / "new")
    assert (holders(tmp_path), list(snapshot.load(copy))) == ([], [{"user": "a"}])
