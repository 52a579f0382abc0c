"""A queue that cannot move says why, and gives up after its timeout."""

import subprocess
import threading
import time

import pytest
from snapshot_cli.status_text import as_text

import snapshot
from tests.support import proxy
from tests.support.processes import kill_group, running
from tests.support.queues import copy_of, produce
from tests.support.rows import eventually


@pytest.fixture
def said(capsys):
    """All that was printed so far."""
    parts = []

    def said():
        parts.append(capsys.readouterr().err)
        return "".join(parts)

    return said


def test_a_killed_consumer_is_named_and_another_takes_over(path, pool, said):
    code = "import sys, snapshot\nfor row in snapshot.Queue(sys.argv[1]): print(flush=True); sys.stdin.read()"
    with snapshot.Queue(path, capacity=2) as queue:
        producing = pool.submit(produce, queue, 1, 6)
        with running(code, path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as consumer:
            consumer.stdout.readline()
            kill_group(consumer)
        eventually(lambda: f"is full and its consumer (process {consumer.pid} on " in said())
        with pytest.raises(snapshot.WaitTimeoutError, match=rf"stayed full.*process {consumer.pid} .* is dead"):
            queue.put((9, 9), timeout=0)
        assert "3 unread rows.\nNo consumer is reading." in as_text(snapshot.status(path))
        assert list(queue) == [(0, i) for i in range(6)]
        producing.result()
    assert said().count("is dead") == 1


@pytest.mark.parametrize("producers", [1, 2])
def test_a_killed_producer_is_named_and_its_pass_can_be_ended(path, pool, said, producers):
    code = "import sys, snapshot; queue = snapshot.Queue(sys.argv[1]); queue.put((0, 7)); sys.stdin.read()"
    with snapshot.Queue(path, producers=producers) as queue:
        impatient = snapshot.Queue(path, timeout=0.05)
        with running(code, path, stdin=subprocess.PIPE) as producer:
            eventually(lambda: snapshot.status(path).rows)
            kill_group(producer)
        advice = as_text(snapshot.status(path))
        assert f":{producer.pid}. A pass that one did not end" in advice
        assert "--resume" not in advice
        produce(queue, producers - 1, 0)
        reading = pool.submit(list, queue)
        eventually(lambda: f"a producer of the queue at {path} (process {producer.pid} on " in said())
        assert said().count("is dead") == 1
        with pytest.raises(snapshot.WaitTimeoutError, match=rf"process {producer.pid} .* is dead"):
            list(impatient)
        impatient.end()
        assert reading.result(60) == [(0, 7)]
        impatient.close()
    assert "No producer is alive. Open it with snapshot.Queue" in as_text(snapshot.status(path))


def test_nobody_at_the_other_end_is_said_once(said, monkeypatch):
    monkeypatch.setattr("snapshot._share.queue.monitors._SAY_NOBODY_AFTER", 0)
    monkeypatch.setattr("snapshot._share.queue.writer._CHECK_CONSUMERS_EVERY", 0)
    with snapshot.Queue(capacity=1, timeout=0.1) as queue, copy_of(queue) as copy:
        for _ in range(2):
            with pytest.raises(snapshot.WaitTimeoutError, match=r"No progress for 0\.1 s.*no producer is alive"):
                list(copy)
        copy.put(0)
        with pytest.raises(snapshot.WaitTimeoutError, match=r"full for 0\.1 s: no consumer is reading"):
            copy.put(1)
        copy.end()
        assert list(copy) == [0]
    assert [said().count(words) for words in ("no producer is alive", "no consumer is reading")] == [1, 1]


def test_the_timeout_starts_again_with_each_row(pool):
    def trickle(queue):
        for i in range(10):
            queue.put(i)
            time.sleep(0.25)
        queue.end()

    with snapshot.Queue(timeout=2) as queue:
        pool.submit(trickle, queue)
        assert list(queue) == list(range(10))


def test_the_timeout_holds_when_the_store_stops_answering(s3):
    answering = threading.Event()
    answering.set()
    with proxy.faulty(s3.options["endpoint_url"], lambda *_: answering.wait() and None) as endpoint:
        options = s3.options | {"endpoint_url": endpoint}
        with snapshot.Queue(s3.url, timeout=1, storage_options=options) as queue:
            produce(queue, 1, 3)
            rows = iter(queue)
            answering.clear()
            try:
                with pytest.raises(snapshot.WaitTimeoutError):
                    next(rows)
            finally:
                answering.set()
    with snapshot.Queue(s3.url, storage_options=s3.options) as queue:
        assert list(queue) == [(0, 0), (0, 1), (0, 2)]


@pytest.mark.parametrize("timeout", [-1, "5", float("nan")])
def test_a_bad_timeout(timeout, path):
    with pytest.raises(snapshot.InvalidArgumentError, match="timeout"):
        snapshot.Queue(path, timeout=timeout)
    assert not path.exists()
