"""Threads that are still at work when the main thread ends."""

import functools

import pytest

import snapshot
from tests.support.processes import output_of

errors_of = functools.partial(output_of, stream="stderr")


@pytest.mark.parametrize("finish", [True, False])
def test_a_save_on_a_thread_runs_to_its_end(path, finish):
    code = f"""
        import sys, threading, snapshot
        begun, exiting = threading.Event(), threading.Event()
        def rows():
            begun.set()
            exiting.wait()
            yield from range(1000)
        options = dict(mode="append", finish={finish}, chunk_bytes=2000)
        threading.Thread(target=snapshot.save, args=(rows(), sys.argv[1]), kwargs=options).start()
        begun.wait()
        threading._register_atexit(exiting.set)
    """
    assert errors_of(code, path) == ""
    assert list(snapshot.load(path, partial=True)) == list(range(1000))


@pytest.mark.parametrize("daemon", [True, False])
def test_a_thread_that_still_writes_is_told_why_it_cannot(path, daemon):
    code = f"""
        import atexit, itertools, sys, threading, snapshot
        writer = snapshot.Writer(sys.argv[1])
        writer.write(0)
        thread = threading.Thread(target=lambda: [writer.write(i) for i in itertools.count(1)], daemon={daemon})
        thread.start()
        atexit.register(thread.join)
    """
    errors = errors_of(code, path)
    assert errors == "" if daemon else "because the main thread ended" in errors
    rows = list(snapshot.load(path, partial=True))
    assert rows == list(range(max(len(rows), 1)))


def test_a_writer_that_is_closed_at_exit_finishes(path):
    code = """
        import atexit, sys, snapshot
        writer = snapshot.Writer(sys.argv[1])
        atexit.register(writer.close)
        writer.write(0)
    """
    assert errors_of(code, path) == ""
    assert list(snapshot.load(path)) == [0]
