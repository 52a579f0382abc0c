"""A store that is frozen or dead. The waits are real, so each test has many of them at once."""

import concurrent.futures
import io
import os
import pickle
import signal
import subprocess
import threading
import time

import pytest

import snapshot
from snapshot._storage import limits
from snapshot._storage.clock import Clock
from snapshot._storage.store import open_store
from snapshot._storage.timer import AbandonedError
from tests.support import proxy, servers
from tests.support.loading import numbered
from tests.support.processes import running

TIMEOUT = 9
LATE = 2 * TIMEOUT - 1  # a request that began late in a wait must not get a whole timeout of its own

READER = """
import signal, sys, snapshot
signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts without it
dataset = snapshot.load(sys.argv[1])
print("open", flush=True)
sys.stdin.readline()
next(iter(dataset.loader(8, shuffle=True)))
"""


def seconds_until_timeout(call):
    began = time.monotonic()
    with pytest.raises(snapshot.WaitTimeoutError, match=f"No progress for {TIMEOUT} s: cannot") as caught:
        call()
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), snapshot.StorageError)
    assert caught.value.exit_code == 7
    return time.monotonic() - began


@pytest.mark.timeout(200)
def test_timeout_is_a_deadline_whatever_the_store_does(s3, path, capsys, monkeypatch):
    how = {"storage_options": s3.options, "timeout": TIMEOUT}
    dead = how | {"storage_options": s3.options | {"endpoint_url": f"http://127.0.0.1:{servers.free_port()}"}}
    done, growing = f"{s3.url}/done", f"{s3.url}/growing"
    numbered(done, 400, width=4096, rows_in_a_chunk=100, storage_options=s3.options)
    with snapshot.Writer(growing, finish=False, storage_options=s3.options) as writer:
        writer.write(1)
    datasets = [snapshot.load(done, **how) for _ in range(3)] + [pickle.loads(pickle.dumps(snapshot.load(done, **how)))]
    following, shared = snapshot.load(growing, wait=True, **how), snapshot.load(done, **how).shared("group")
    path.mkdir()
    os.mkfifo(path / "snapshot.json")  # opening it blocks, as on a mount whose server has gone
    monkeypatch.setattr("snapshot._storage.local._open", io.FileIO)  # ours would not wait for a pipe
    calls = {
        "load": lambda: snapshot.load(done, **how),
        "load, waiting": lambda: snapshot.load(done, wait=True, **how),
        "wait": lambda: snapshot.wait(growing, **how),
        "index": lambda: datasets[0][7],
        "loop": lambda: list(datasets[1]),
        "loader": lambda: list(datasets[2].loader(8, shuffle=True)),
        "unpickled": datasets[3].to_arrow,
        "shared": lambda: list(shared),
        "dead": lambda: snapshot.wait(done, **dead),
        "disk": lambda: snapshot.load(path, timeout=TIMEOUT),
    }
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with running(READER, done, env=s3.env, **pipes) as reader, concurrent.futures.ThreadPoolExecutor(16) as pool:
        assert reader.stdout.readline() == "open\n"
        waits = {"following": pool.submit(seconds_until_timeout, lambda: list(following))}
        time.sleep(3)
        with servers.frozen(s3.options["endpoint_url"]):
            waits |= {name: pool.submit(seconds_until_timeout, call) for name, call in calls.items()}
            print(file=reader.stdin, flush=True)
            assert "snapshot: still trying to read s3://" in reader.stderr.readline()
            reader.send_signal(signal.SIGINT)
            assert reader.wait(LATE) == -signal.SIGINT
            seconds = {name: wait.result() for name, wait in waits.items()}
    os.close(os.open(path / "snapshot.json", os.O_WRONLY))
    assert all(TIMEOUT - 1 < taken < LATE for taken in seconds.values()), seconds
    assert f"still trying to read {done}/snapshot.json after 7 s (no answer)" in capsys.readouterr().err
    assert datasets[0][7]["id"] == 7


def test_a_request_gets_what_is_left_of_a_wait_and_ends_with_its_caller(s3):
    store, stop = open_store(s3.url, s3.options), threading.Event()
    store.put("a", [b"a"])
    with servers.frozen(s3.options["endpoint_url"]):
        with limits.deadline(1000, waited=lambda: 999), pytest.raises(snapshot.WaitTimeoutError):
            store.each(store.read, ["a", "b"])
        stop.set()
        with limits.until(stop), pytest.raises(AbandonedError):
            store.each(store.read, ["a", "b"])
    assert store.read("a") == b"a"


def test_retries_are_reported_with_their_cause(steady_clock, capsys, monkeypatch):
    monkeypatch.setattr(Clock, "random", lambda _: 1.0)
    store, errors = open_store(f"http://user:hunter22@127.0.0.1:{servers.free_port()}/a"), []

    def attempt():
        errors.append(ConnectionResetError("hunter22 is busy"))
        if len(errors) < 9:
            raise errors[-1]

    store.request("read", "b", attempt)
    trying, managed = capsys.readouterr().err.splitlines()
    assert trying == f"snapshot: still trying to read {store.url}/b after 7 s (ConnectionResetError: *** is busy)"
    assert managed.startswith(f"snapshot: managed to read {store.url}/b after ")


def test_a_short_timeout_does_not_fail_a_healthy_store(s3):
    snapshot.save([1], s3.url, storage_options=s3.options)
    with proxy.faulty(s3.options["endpoint_url"], lambda *_: time.sleep(0.3)) as endpoint:
        options = s3.options | {"endpoint_url": endpoint}
        assert list(snapshot.load(s3.url, wait=True, timeout=0, storage_options=options)) == [1]
