"""The row whose loop body raised is given out again. The one at which a loop broke is not."""

import itertools
import subprocess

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
        assert list(itertools.islice(copy_of(queue), 3)) == ROWS[12:15]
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
