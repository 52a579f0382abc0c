import concurrent.futures
import contextlib
import functools
import http.server
import itertools
import json
import multiprocessing
import subprocess
import threading
import time

import numpy as np
import pytest

import snapshot
from tests.support import proxy
from tests.support.processes import kill_group, running
from tests.support.rows import eventually

TAKE_FIVE = """
    import itertools, sys, snapshot
    with snapshot.load(sys.argv[1]).shared("team") as rows:
        print(*itertools.islice(rows, 5))
"""


@pytest.fixture
def ds(path):
    snapshot.save(range(100), path)
    return snapshot.load(path)


def test_two_processes_stop_and_go_on(place):
    snapshot.save(range(100), place.url, storage_options=place.options)
    seen = []
    for _ in range(2):
        start = functools.partial(running, TAKE_FIVE, place.url, env=place.env, stdout=subprocess.PIPE)
        with start() as first, start() as second:
            seen += map(int, (first.stdout.read() + second.stdout.read()).split())
    assert len(set(seen)) == 20
    (group,) = snapshot.status(place.url, storage_options=place.options).groups
    assert (group.name, group.version, group.epoch, group.rows_done, group.readers) == ("team", 1, 0, 20, 0)
    with snapshot.load(place.url, storage_options=place.options).shared("team") as rows:
        assert sorted([*seen, *rows]) == list(range(100))


def test_a_killed_reader_loses_nothing_and_repeats_about_a_second(path):
    snapshot.save(range(5000), path)
    code = """
        import sys, time, snapshot
        for row in snapshot.load(sys.argv[1]).shared("team"):
            print(row, flush=True)
            time.sleep(0.02)
    """
    with running(code, path, stdout=subprocess.PIPE) as reader:
        seen = [int(reader.stdout.readline()) for _ in range(140)]
        kill_group(reader)
        seen += map(int, reader.stdout.read().split())
    seen += snapshot.load(path).shared("team")
    assert set(seen) == set(range(5000))
    assert len(seen) - 5000 <= 1.5 / 0.02


def test_the_item_in_hand_is_done_unless_an_exception_leaves_the_block(ds):
    with pytest.raises(KeyError), ds.shared("a/../b") as rows:
        raise KeyError([next(rows), next(rows)])
    for expected in (1, 2):
        with ds.shared("a/../b") as rows:
            assert next(rows) == expected
    assert next(ds.shared("a/../b", epoch=1)) == 0


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_state_rewinds_the_group(ds, shuffle):
    with ds.shared("team", shuffle=shuffle, batch_size=8) as batches:
        first = [row for batch in itertools.islice(batches, 4) for row in batch.tolist()]
        state = json.loads(json.dumps(batches.state_dict()))
        rest = [row for batch in batches for row in batch.tolist()]
    assert sorted(first + rest) == list(range(100))
    assert (first + rest != list(range(100))) == shuffle
    with ds.shared("team", shuffle=shuffle) as rows:
        rows.load_state_dict(state)
    assert list(ds.shared("team", shuffle=shuffle)) == first[24:] + rest
    with pytest.raises(snapshot.StateMismatchError, match="epoch"):
        ds.shared("team", shuffle=shuffle, epoch=1).load_state_dict(state)
    with pytest.raises(snapshot.StateMismatchError, match="shuffle"):
        ds.shared("team", shuffle=not shuffle)


def test_a_rewind_reaches_a_reader_in_the_middle_of_its_claim(ds):
    with ds.shared("team") as rows:
        state = rows.state_dict()
        assert list(itertools.islice(rows, 20)) == list(range(20))
        ds.shared("team").load_state_dict(state)
        assert rows.state_dict()["done"] == []
        assert list(rows) == list(range(100))


def test_faster_readers_get_more_and_none_goes_idle(path):
    snapshot.save(range(400), path)
    joined = threading.Barrier(2, timeout=60)  # a reader that is alone rightly claims all that is left

    def read(delay):
        rows = snapshot.load(path).shared("team", linger=True)
        first = next(rows)
        joined.wait()
        return [time.sleep(delay) or row for row in itertools.chain([first], rows)]

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        fast, slow = pool.map(read, [0.003, 0.03])
    assert sorted(fast + slow) == list(range(400))
    assert len(fast) > len(slow) > 0


def test_a_lingering_reader_takes_what_another_gives_back(ds, path):
    with concurrent.futures.ThreadPoolExecutor(1) as pool, contextlib.suppress(KeyError), ds.shared("team") as rows:
        assert next(rows) == 0
        lingering = pool.submit(list, ds.shared("team", linger=True))
        eventually(lambda: snapshot.status(path).groups[0].rows_done == 99)
        assert list(ds.shared("team")) == []
        raise KeyError
    assert lingering.result() == [*range(1, 100), 0]


@pytest.mark.parametrize("shuffle", [False, True, "live"])
def test_on_a_live_snapshot(path, shuffle):
    def read():
        return [
            row
            for batch in snapshot.load(path, wait=True).shared("team", shuffle=shuffle, batch_size=7)
            for row in batch
        ]

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        with snapshot.Writer(path) as writer:
            readers = [pool.submit(read) for _ in range(2)]
            for start in range(0, 200, 20):
                writer.write_batch(list(range(start, start + 20)))
                writer.flush()
            if not shuffle:
                eventually(lambda: sum(group.rows_done for group in snapshot.status(path).groups) == 196)
        assert sorted(row for reader in readers for row in reader.result()) == list(range(200))


def test_a_read_only_snapshot_needs_a_state_path(ds, tmp_path):
    with proxy.serving(functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        remote = snapshot.load(f"{site}/snapshot")
        with pytest.raises(snapshot.FailedPreconditionError, match="state_path"):
            remote.shared("team")
        for expected in (0, 1):
            with remote.shared("team", state_path=tmp_path / "state") as rows:
                assert next(rows) == expected


def test_a_dropped_reader_gives_back_its_rows(ds):
    for row in ds.shared("team"):
        if row == 20:
            break
    assert list(ds.shared("team")) == list(range(20, 100))


def test_a_reader_that_is_open_at_exit_records_what_is_done(ds, path):
    code = "import sys, snapshot; rows = snapshot.load(sys.argv[1]).shared('team'); [next(rows) for _ in range(21)]"
    with running(code, path) as reader:
        assert reader.wait() == 0
    assert list(ds.shared("team")) == list(range(20, 100))


def read_slowly(rows, results):
    results.put([time.sleep(0.002) or row for row in rows])


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_copy_in_another_process_is_another_reader(ds, method):
    context = multiprocessing.get_context(method)
    results = context.Queue()
    with ds.shared("team") as rows:
        seen = list(itertools.islice(rows, 3))
        children = [context.Process(target=read_slowly, args=(rows, results)) for _ in range(2)]
        for child in children:
            child.start()
        seen += [*results.get(timeout=60), *results.get(timeout=60), *rows]
        for child in children:
            child.join()
    assert sorted(seen) == list(range(100))


def test_two_threads_on_one_reader_are_refused(path):
    with concurrent.futures.ThreadPoolExecutor(1) as pool, snapshot.Writer(path) as writer:
        rows = snapshot.load(path, wait=True).shared("team")
        waiting = pool.submit(list, rows)
        eventually(lambda: snapshot.status(path).groups)
        with pytest.raises(snapshot.InvalidArgumentError, match="each thread"):
            next(rows)
        writer.write(0)
    assert waiting.result() == [0]


def test_every_row_of_a_failed_save_comes_before_the_error(path):
    with pytest.raises(KeyError), snapshot.Writer(path) as writer:
        writer.write_batch(list(range(10)))
        raise KeyError
    batches = []
    with pytest.raises(snapshot.SaveFailedError):
        batches.extend(snapshot.load(path, wait=True).shared("team", batch_size=4))
    assert list(map(len, batches)) == [4, 4, 2]


def test_a_reader_that_waits_for_the_save_takes_what_another_gives_back(path):
    with concurrent.futures.ThreadPoolExecutor(1) as pool, snapshot.Writer(path) as writer:
        writer.write(0)
        ds = snapshot.load(path, wait=True)
        with contextlib.suppress(KeyError), ds.shared("team") as rows:
            next(rows)
            waiting = pool.submit(next, ds.shared("team"))
            eventually(lambda: snapshot.status(path).groups[0].readers == 2)
            raise KeyError
        assert waiting.result(60) == 0
        with pytest.raises(snapshot.WaitTimeoutError):
            list(snapshot.load(path, wait=True, timeout=0.05).shared("other"))


def test_a_state_from_an_overwritten_save_is_refused(path):
    with snapshot.Writer(path, finish=False):
        state = snapshot.load(path, wait=True).shared("team").state_dict()
    snapshot.save(range(3), path, mode="overwrite")
    with pytest.raises(snapshot.StateMismatchError):
        snapshot.load(path).shared("team").load_state_dict(state)


def is_in(kept):
    return lambda row: row in kept


def contains(kept, row):
    return row in kept


class Settings:
    def __init__(self, kept):
        self._kept = kept

    def __contains__(self, row):
        return row in self._kept


FILTERS = {
    "an object": lambda kept: is_in(Settings(kept)),
    "a set": lambda kept: is_in(set(kept)),
    "a range": is_in,
    "an array": lambda kept: is_in(np.array(kept)),
    "a partial": lambda kept: functools.partial(contains, list(kept)),
    "a method": lambda kept: list(kept).__contains__,
    "a function": lambda kept: lambda row, inner=is_in(kept): inner(row),  # noqa: B008
}


@pytest.mark.parametrize("make", FILTERS.values(), ids=FILTERS)
def test_filters_that_differ_only_in_what_they_hold_never_share_a_position(path, make):
    def reader(kept):
        return snapshot.load(path, wait=True).filter(make(kept)).shared("team")

    with snapshot.Writer(path) as writer:
        writer.write_batch(list(range(20)))
        writer.flush()
        for expected in (0, 1):
            with reader(range(10)) as rows:
                assert next(rows) == expected
        with pytest.raises(snapshot.StateMismatchError, match="another name"):
            reader(range(10, 20))
    assert list(reader(range(10))) == list(range(2, 10))
