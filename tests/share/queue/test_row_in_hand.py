"""The row whose loop body raised is given out again. The one at which a loop broke is not."""

import contextlib
import itertools
import multiprocessing
import subprocess
import threading

import pytest

import snapshot
from tests.support.processes import running
from tests.support.queues import copy_of, produce

ROWS = [(0, i) for i in range(30)]


def fail_at(rows, number):
    for row in rows:
        if row == ROWS[number]:
            raise KeyError(row)


@pytest.mark.parametrize("number", [0, 17, 29])
@pytest.mark.parametrize("loop_over", [lambda queue: queue, iter, lambda queue: (row for row in queue)])
def test_an_exception_that_leaves_the_block(path, number, loop_over):
    with snapshot.Queue(path) as queue:
        produce(queue, 2, 30)
    with pytest.raises(KeyError), snapshot.Queue(path) as queue:
        fail_at(loop_over(queue), number)
    with snapshot.Queue(path) as queue:
        assert list(queue) == ROWS[number:]


def test_it_goes_to_another_consumer_even_from_a_thread(place, pool):
    with snapshot.Queue(place.url, storage_options=place.options) as queue:
        produce(queue, 1, 30)
        with pytest.raises(KeyError), copy_of(queue) as copy:
            pool.submit(fail_at, copy, 17).result()
        assert list(queue) == ROWS[17:]


def test_a_break_gives_back_all_but_its_row(path):
    with snapshot.Queue(path) as queue:
        produce(queue, 1, 30)
        assert list(itertools.islice(queue, 12)) == ROWS[:12]
        with copy_of(queue) as copy:
            assert list(itertools.islice(copy, 3)) == ROWS[12:15]
        assert list(itertools.islice(queue, 3)) == ROWS[15:18]
    with pytest.raises(KeyError), snapshot.Queue(path) as queue:
        assert next(iter(queue)) == ROWS[18]
        fail_at(queue, 19)
    with pytest.raises(KeyError), snapshot.Queue(path) as queue:
        assert list(queue) == ROWS[19:]
        raise KeyError
    assert snapshot.status(path).groups[0].rows_done == 30


def test_an_exception_that_ends_the_program_with_a_loop_open(path):
    code = "import sys, snapshot; rows = iter(snapshot.Queue(sys.argv[1])); [next(rows) for _ in range(25)]; 1 / 0"
    with snapshot.Queue(path) as queue:
        produce(queue, 1, 30)
        with running(code, path, stderr=subprocess.PIPE) as consumer:
            assert consumer.stderr.read().endswith("ZeroDivisionError: division by zero\n")
        assert list(queue) == ROWS[24:]


@pytest.mark.parametrize("queue", ["snapshot.Queue(sys.argv[1])", "(queue := snapshot.Queue(sys.argv[1]))"])
def test_a_program_that_dies_in_a_loop_outside_a_block(path, queue):
    code = f"import sys, snapshot\nfor _, i in {queue}: 1 / (i - 17)"
    with snapshot.Queue(path) as queue:
        produce(queue, 1, 30)
        with running(code, path, stderr=subprocess.PIPE) as consumer:
            assert consumer.stderr.read().endswith("ZeroDivisionError: division by zero\n")
        assert list(queue) == ROWS[17:]


@pytest.mark.parametrize(
    ("code", "next_row"),
    [
        ("for _, i in queue:\n  if i == 17: sys.exit(1)", 17),
        ("try:\n  for _, i in queue: 1 / (i - 17)\nexcept ZeroDivisionError: sys.exit(1)", 17),
        ("atexit.register(queue.close)\nfor _, i in queue:\n  if i == 17: sys.exit(1)", 17),
        ("for _, i in queue:\n  if i == 17: break\nqueue.close()", 18),
    ],
)
def test_only_a_program_that_closes_the_queue_is_done_with_its_row(path, code, next_row):
    with snapshot.Queue(path) as queue:
        produce(queue, 1, 30)
        with running(f"import atexit, sys, snapshot\nqueue = snapshot.Queue(sys.argv[1])\n{code}", path) as consumer:
            consumer.wait()
        assert list(queue) == ROWS[next_row:]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("kind", ["thread", "fork", "spawn"])
def test_a_thread_or_child_that_dies_outside_a_block(path, kind, monkeypatch):
    monkeypatch.setattr(threading, "excepthook", lambda _: None)
    with snapshot.Queue(path) as queue:
        produce(queue, 1, 30)
        start = threading.Thread if kind == "thread" else multiprocessing.get_context(kind).Process
        consumer = start(target=fail_at, args=(queue, 17))
        consumer.start()
        consumer.join()
        assert list(queue) == ROWS[17:]


def test_a_task_that_dies_on_a_copy_or_on_a_queue_that_another_closes(path, pool):
    with snapshot.Queue(path) as queue:
        produce(queue, 1, 30)
        with contextlib.suppress(KeyError):
            fail_at(copy_of(queue), 5)
        assert isinstance(pool.submit(fail_at, queue, 5).exception(), KeyError)
    with pytest.raises(KeyError), contextlib.closing(snapshot.Queue(path)) as queue:
        fail_at(queue, 5)
    assert list(snapshot.Queue(path)) == ROWS[5:]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_leaves_another_threads_row_alone(path, pool):
    with snapshot.Queue(path) as queue:
        produce(queue, 1, 30)
        assert pool.submit(lambda: next(iter(queue))).result() == ROWS[0]
        child = multiprocessing.get_context("fork").Process(target=int)
        child.start()
        child.join()
        assert list(queue) == ROWS[1:]
