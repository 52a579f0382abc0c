import concurrent.futures
import errno
import functools
import http.server
import multiprocessing
import os
import pickle
import random
import shutil
import sys
import traceback

import fsspec
import pytest

import snapshot
from snapshot._storage.store import open_store
from snapshot._storage.urls import without_credentials
from tests.support import gcs, proxy
from tests.support.rows import round_trip
from tests.support.servers import KEY, SECRET

ROWS = [{"i": i, "noise": random.Random(i).randbytes(2000)} for i in range(300)]


def assert_one_winner(store):
    def race(name):
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            return list(pool.map(lambda i: store.create(name, b"%d" % i * 1000), range(8)))

    for name in ("a/[1]", "a/*", "a/b c"):
        results = race(name)
        assert results.count(None) == 1
        assert {*results} == {None, store.read(name)}
    store.delete("a/*")
    assert sorted(store.children("a")) == ["[1]", "b c"]
    assert (store.read("a/*"), store.size("a/*"), store.children("nothing")) == (None, None, [])
    assert [len(store.read_range("a/[1]", start, 2000)) for start in (0, 990, 1500)] == [1000, 10, 0]


@pytest.mark.parametrize("url", [None, "memory://race"])
def test_create_has_one_winner(url, path):
    assert_one_winner(open_store(url or path))


def test_create_has_one_winner_on_s3(every_s3):
    assert_one_winner(open_store(every_s3.url, every_s3.options))


def test_through_the_gcs_client():
    with proxy.serving(gcs.handler()) as endpoint:
        options = {"endpoint_url": endpoint, "token": "anon", "project": "tests"}
        assert_one_winner(open_store("gs://bucket/race", options))
        assert round_trip(ROWS, "gs://bucket/rows", chunk_bytes="200KB", storage_options=options) == ROWS
        assert snapshot.clean("gs://bucket/rows", storage_options=options)
        assert snapshot.verify("gs://bucket/rows", storage_options=options).rows == len(ROWS)


def test_a_save_on_s3_keeps_no_credentials(every_s3):
    url, options = every_s3.url, every_s3.options
    assert round_trip(ROWS, url, workers=2, chunk_bytes="100KB", storage_options=options) == ROWS
    filesystem = fsspec.filesystem("s3", **options, use_listings_cache=False)
    stored = b"".join(filesystem.cat(filesystem.find(url)).values())
    assert SECRET.encode() not in stored
    assert KEY.encode() not in stored
    assert snapshot.clean(url, storage_options=options)
    assert snapshot.verify(url, storage_options=options).rows == len(ROWS)
    with pytest.raises(snapshot.AlreadyExistsError):
        snapshot.save([1], url.rpartition("/")[0], storage_options=options)
    with pytest.raises(snapshot.NotFoundError):
        snapshot.load(url[:-1], storage_options=options)


def test_a_large_chunk_is_uploaded_in_parts(every_s3):
    rows = [random.Random(0).randbytes(40 << 20)]
    assert round_trip(rows, every_s3.url, storage_options=every_s3.options) == rows


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_dataset_on_s3_survives_fork_and_pickle(every_s3):
    snapshot.save(ROWS, every_s3.url, storage_options=every_s3.options)
    dataset = snapshot.load(every_s3.url, storage_options=every_s3.options)
    assert pickle.loads(pickle.dumps(dataset))[7] == dataset[7] == ROWS[7]
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(list(dataset) != ROWS))
    child.start()
    child.join()
    assert child.exitcode == 0


def test_passing_faults_are_ridden_out(every_s3):
    rng, injected = random.Random(83), set()  # every fault comes within the first seven requests of its method
    # Each method has its own schedule, so that how requests interleave does not decide which faults there are.
    schedules = {
        method: iter([rng.choice(faults) if rng.random() < 0.15 else None for _ in range(5000)])
        for method, faults in {"PUT": ["lost reply", "conflict", "throttle"], "GET": ["cut reply", "throttle"]}.items()
    }

    def fault_for(method, path, headers):
        injected.add(fault := next(schedules[method], None) if method in schedules else None)
        return fault

    with proxy.faulty(every_s3.options["endpoint_url"], fault_for) as endpoint:
        options = every_s3.options | {"endpoint_url": endpoint, "config_kwargs": {"retries": {"max_attempts": 0}}}
        assert round_trip(ROWS, every_s3.url, chunk_bytes="50KB", storage_options=options) == ROWS
    assert {"lost reply", "cut reply", "throttle"} <= injected


def test_a_server_that_ignores_the_condition_is_refused(moto_endpoint):
    with proxy.faulty(moto_endpoint, lambda method, path, headers: headers.pop("If-None-Match", None) and None) as url:
        options = {"endpoint_url": url, "key": KEY, "secret": SECRET}
        with pytest.raises(snapshot.FailedPreconditionError, match="ignores conditional writes"):
            snapshot.save([1], "s3://tests/careless", storage_options=options)
        assert open_store("s3://tests/careless", options).walk() == []


def test_a_lasting_fault_is_a_storage_error_without_credentials(s3):
    with proxy.faulty(s3.options["endpoint_url"], lambda *_: "deny") as endpoint:
        for call in (snapshot.load, functools.partial(snapshot.save, [1])):
            with pytest.raises(snapshot.StorageError, match="AccessDenied") as caught:
                call(s3.url, storage_options=s3.options | {"endpoint_url": endpoint})
            assert KEY not in "".join(traceback.format_exception(caught.value))
    with pytest.raises(snapshot.StorageError, match="no-such-bucket"):
        snapshot.save([1], "s3://no-such-bucket/x", storage_options=s3.options)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://key:secret@bucket/a", "s3://bucket/a"),
        ("https://token@host/a?sig=1", "https://host/a"),
        ("abfs://container@account/a", "abfs://container@account/a"),
    ],
)
def test_urls_are_shown_without_credentials(url, shown):
    assert without_credentials(url) == shown


def test_http_and_archives_can_be_read_but_not_written(path, tmp_path):
    snapshot.save(ROWS, path, chunk_bytes="20KB")
    archive = shutil.make_archive(tmp_path / "archive", "zip", path.parent, path.name)
    assert list(snapshot.load(f"zip://snapshot::{archive}")) == ROWS
    with proxy.serving(functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        assert list(snapshot.load(f"{site}/snapshot?token=abcdefgh")) == ROWS
        assert snapshot.verify(f"{site}/snapshot").state == "finished"
        with pytest.raises(snapshot.FailedPreconditionError, match="read but not written"):
            snapshot.save([1], f"{site}/other")
        next(path.glob("manifest/*/*/000000003.json")).unlink()
        with pytest.raises(snapshot.CorruptError, match=r"000000003\.json"):
            snapshot.load(f"{site}/snapshot")


def test_a_mount_without_hard_links_is_refused(path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(os, "link", refuse)
    with pytest.raises(snapshot.FailedPreconditionError, match="hard links"):
        snapshot.save([1], path)
    assert not list(path.iterdir())


def test_files_are_synced_before_they_get_their_names(path, monkeypatch):
    synced, named = set(), []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.readlink(f"/proc/self/fd/{descriptor}")))
    for name in ("link", "replace"):
        rename = getattr(os, name)
        monkeypatch.setattr(
            os, name, lambda old, new, rename=rename: (named.append((new, old in synced)), rename(old, new))
        )
    snapshot.save(ROWS, path)
    durable = [(name, was_synced) for name, was_synced in named if "/alive/" not in name]
    assert any("/streams/" in name for name, _ in durable)
    assert all(was_synced and os.path.dirname(name) in synced for name, was_synced in durable)


def test_an_unknown_scheme_is_refused():
    with pytest.raises(snapshot.InvalidArgumentError, match="nosuch"):
        snapshot.load("nosuch://bucket/a")
