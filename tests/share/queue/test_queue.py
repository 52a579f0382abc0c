import concurrent.futures
import itertools
import multiprocessing
import os
import pathlib
import subprocess
import threading
import time

import pytest

import snapshot
from tests.support.processes import running
from tests.support.queues import copy_of, produce
from tests.support.rows import eventually


def test_passes_within_a_capacity_and_bounded_chunk_space(pool):
    with snapshot.Queue(capacity=1000) as queue:
        producing, most = pool.submit(produce, queue, 3, 20_000), 0
        for number in range(3):
            for expected, row in enumerate(queue):
                assert row == (number, expected)
                if expected % 2000 == 0:
                    assert snapshot.status(queue.path).rows - (number * 20_000 + expected + 1) <= 1000
                    most = max(most, len(list(pathlib.Path(queue.path).glob("streams/*/*"))))
            assert expected == 19_999
        producing.result()
        assert most < snapshot.status(queue.path).chunks / 3
        assert list(pathlib.Path(queue.path).glob("streams/*/*")) == []
    assert not os.path.exists(queue.path)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_processes_produce_and_each_row_goes_to_one_consumer(pool, method):
    with snapshot.Queue(capacity=50, producers=2) as queue:
        producers = [
            multiprocessing.get_context(method).Process(target=produce, args=(queue, 1, 300)) for _ in range(2)
        ]
        for producer in producers:
            producer.start()
        consumers = [pool.submit(list, copy) for copy in (queue, copy_of(queue))]
        assert sorted(i for consumer in consumers for _, i in consumer.result()) == sorted([*range(300)] * 2)
        for producer in producers:
            producer.join()
            assert producer.exitcode == 0


def test_a_waiting_consumer_gets_a_row_without_any_timer(pool, monkeypatch):
    monkeypatch.setattr("snapshot._write.workers.session.flushing", lambda *_: concurrent.futures.ThreadPoolExecutor())
    with snapshot.Queue() as queue:
        rows = iter(queue)
        for i in range(3):
            taking = pool.submit(next, rows)
            queue.put(i)
            assert taking.result(60) == i


def test_an_empty_pass_a_break_and_a_reopened_path(place):
    with snapshot.Queue(place.url, storage_options=place.options) as queue:
        queue.end()
        produce(queue, 2, 3)
        assert list(queue) == []
        assert next(iter(queue)) == (0, 0)
        assert list(queue) == [(0, 1), (0, 2)]
    with snapshot.Queue(place.url, storage_options=place.options) as queue:
        assert list(queue) == [(1, 0), (1, 1), (1, 2)]


def test_put_times_out_when_full():
    with snapshot.Queue(capacity=2) as queue:
        produce(queue, 1, 2)
        with pytest.raises(snapshot.WaitTimeoutError, match="full"):
            queue.put((9, 9), timeout=0.05)
        assert len(list(queue)) == 2
        queue.put((9, 9), timeout=0)


def test_a_producers_exception_reaches_the_consumers_after_its_rows():
    with snapshot.Queue() as queue:
        queue.put(1)
        queue.fail(KeyError("bad record"))
        rows = []
        with pytest.raises(snapshot.SaveFailedError, match="bad record"):
            rows.extend(queue)
        assert rows == [1]


@pytest.mark.parametrize("temporary", [True, False])
@pytest.mark.parametrize("copy", [lambda queue: queue, copy_of])
def test_close_wakes_whoever_is_blocked(pool, tmp_path, temporary, copy):
    empty, full = (snapshot.Queue(None if temporary else tmp_path / name, capacity=1) for name in "ab")
    consuming, producing = pool.submit(list, copy(empty)), pool.submit(produce, copy(full), 1, 2)
    eventually(lambda: snapshot.status(full.path).rows and snapshot.status(empty.path).groups)
    empty.close()
    full.close()
    assert consuming.result(60) == []
    with pytest.raises(snapshot.InvalidArgumentError, match="closed"):
        producing.result(60)
    assert os.path.exists(empty.path) != temporary


def test_a_snapshot_is_never_taken_for_a_queue(path):
    with snapshot.Writer(path, finish=False) as writer:
        writer.write(1)
    with pytest.raises(snapshot.AlreadyExistsError, match="not a queue"):
        snapshot.Queue(path)


def test_rows_in_hand_take_no_room():
    with snapshot.Queue(capacity=1) as queue:
        loops = [iter(copy_of(queue)) for _ in range(3)]
        for i, loop in enumerate(loops):
            queue.put(i, timeout=60)
            assert next(loop) == i


def test_a_full_queue_does_not_hide_that_its_rows_were_refused():
    with snapshot.Queue(capacity=2) as queue, pytest.raises(snapshot.SchemaError):
        for _ in range(9):
            queue.put(object(), timeout=60)


def test_rows_that_a_consumer_gives_back_stay_in_their_pass(pool):
    with snapshot.Queue() as queue:
        produce(queue, 2, 1000)
        copy = copy_of(queue)
        quitter = iter(copy)
        taken = list(itertools.islice(quitter, 20))
        reading = pool.submit(lambda: [list(queue), list(queue)])
        eventually(lambda: snapshot.status(queue.path).groups[0].rows_done > 900)
        quitter.close()
        first, second = reading.result(60)
        assert sorted(taken + first) == [(0, i) for i in range(1000)]
        assert second == [(1, i) for i in range(1000)]


def test_dropped_copies_flush_and_leave_no_threads():
    with snapshot.Queue() as queue:
        before = set(threading.enumerate())
        for i in range(3):
            copy_of(queue).put(i)
        eventually(lambda: set(threading.enumerate()) <= before)
        queue.end()
        assert sorted(queue) == [0, 1, 2]


def test_a_copy_outlives_a_temporary_queue_that_is_only_dropped():
    copy = copy_of(snapshot.Queue())
    produce(copy, 1, 1)
    assert list(copy) == [(0, 0)]
    copy.close()


def test_close_reaches_a_copy_that_never_blocks(tmp_path):
    with snapshot.Queue(tmp_path / "queue") as queue:
        copy = copy_of(queue)
        copy.put(0)
    with pytest.raises(snapshot.InvalidArgumentError, match="closed"):
        eventually(lambda: copy.put(0))


def test_an_open_loop_does_not_bring_a_temporary_folder_back(monkeypatch):
    monkeypatch.setattr("snapshot._share.claimant.RECORD_EVERY", 0.3)
    with snapshot.Queue() as queue:
        produce(queue, 1, 2)
        rows = iter(queue)
        next(rows)
    time.sleep(0.4)
    assert list(rows) == []
    assert not os.path.exists(queue.path)


def test_passing_on_the_error_of_a_closed_queue_leaves_it_usable(path):
    with snapshot.Queue(path) as queue:
        produce(queue, 1, 1)
    queue.fail(KeyError())
    with snapshot.Queue(path) as queue:
        produce(queue, 1, 1)
        assert [list(queue), list(queue)] == [[(0, 0)]] * 2


def test_a_new_run_waits_for_its_producer_however_late(path):
    for _ in range(3):
        with snapshot.Queue(path, timeout=0.05) as queue:
            with pytest.raises(snapshot.WaitTimeoutError):
                list(queue)
            produce(queue, 1, 1)
            assert list(queue) == [(0, 0)]


def test_a_consumer_that_joins_a_new_run_counts_from_its_first_pass(place):
    for _ in range(3):
        with snapshot.Queue(place.url, storage_options=place.options) as queue:
            produce(queue, 2, 1)
            with snapshot.Queue(place.url, storage_options=place.options) as early:
                assert list(early) == [(0, 0)]
            with snapshot.Queue(place.url, storage_options=place.options) as late:
                assert [list(late), list(late)] == [[], [(1, 0)]]


def test_each_opening_goes_on_after_the_passes_that_were_read(path):
    passes = [[], [1], [], [], [2, 3], []]
    with snapshot.Queue(path) as queue:
        for rows in passes:
            for row in rows:
                queue.put(row)
            queue.end()
    assert [list(snapshot.Queue(path)) for _ in passes] == passes
    with pytest.raises(snapshot.WaitTimeoutError):
        list(snapshot.Queue(path, timeout=0.05))


def test_a_finished_queue_ends_for_a_late_consumer(path):
    with snapshot.Queue(path) as queue:
        produce(queue, 1, 1)
    snapshot.finish(path)
    assert [list(snapshot.Queue(path)) for _ in range(3)] == [[(0, 0)], [], []]


def test_a_loop_that_is_open_at_exit_records_its_rows(place):
    code = "import sys, snapshot; rows = iter(snapshot.Queue(sys.argv[1])); [next(rows) for _ in range(25)]"
    with snapshot.Queue(place.url, storage_options=place.options) as queue:
        produce(queue, 1, 100)
        with running(code, place.url, env=place.env, stderr=subprocess.PIPE) as consumer:
            assert not consumer.stderr.read()
        assert list(queue) == [(0, i) for i in range(24, 100)]


@pytest.mark.parametrize("call", [snapshot.load, snapshot.verify])
def test_a_queue_is_never_taken_for_a_snapshot(call):
    with snapshot.Queue() as queue, pytest.raises(snapshot.FailedPreconditionError, match="is a queue"):
        call(queue.path)
