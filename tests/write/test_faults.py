"""A row that `write` accepted is stored, or `flush` and `close` raise."""

import contextlib
import datetime
import inspect
import itertools
import math
import os
import sys
import threading

import pytest

import snapshot
from snapshot._write.workers import background
from snapshot._write.workers.options import SaveOptions
from tests.support.rows import in_memory

WRITE_SIDE = os.path.dirname(background.__file__)


class Nameless(datetime.tzinfo):
    def utcoffset(self, _):
        return datetime.timedelta(hours=1)


@pytest.mark.parametrize("found_by", ["flush", "the timer"])
def test_a_row_that_raises_as_it_is_encoded_is_named_and_the_version_fails(path, found_by):
    rows = [{"i": i, "at": datetime.datetime(2024, 1, 1, tzinfo=Nameless()) if i == 5 else None} for i in range(10)]
    writer = snapshot.Writer(path, flush_interval=0.01 if found_by == "the timer" else 99)
    with contextlib.suppress(snapshot.SchemaError):
        for row in rows:
            writer.write(row)
    if found_by == "the timer":
        assert list(itertools.islice(snapshot.load(path, wait=True, timeout=60), 5)) == rows[:5]
    for call in (writer.flush, lambda: writer.write(rows[0]), writer.close, writer.close, writer.flush):
        with pytest.raises(snapshot.SchemaError, match=r"row 5.*tzname"):
            call()
    assert snapshot.status(path).state == "failed"
    assert list(snapshot.load(path, partial=True)) == rows[:5]


def test_a_block_does_not_raise_again_what_close_has_raised(path):
    with snapshot.Writer(path) as writer:
        writer.write(object())
        with pytest.raises(snapshot.SchemaError):
            writer.close()
    assert snapshot.status(path).state == "failed"


def test_a_ctrl_c_while_rows_are_encoded_costs_none(path, monkeypatch):
    class Interrupted(datetime.datetime):
        times = 2

        @property
        def tzinfo(self):
            Interrupted.times -= 1
            if Interrupted.times >= 0:
                raise KeyboardInterrupt

    monkeypatch.setattr(background, "_FIRST_FLUSH", math.inf)
    writer = snapshot.Writer(path, flush_interval=99)
    writer.write(Interrupted(2024, 1, 1))
    for call in (writer.flush, writer.close):
        with pytest.raises(KeyboardInterrupt):
            call()
    writer.close()
    assert list(snapshot.load(path)) == [datetime.datetime(2024, 1, 1)]


class Fault:
    """Raises at the nth point of the write side at which Python looks for signals: where a call begins or ends."""

    def __init__(self, error, point):
        self._error, self._points = error, itertools.count(-point)
        self.struck = False

    def __call__(self, frame, event, _):
        if event not in ("call", "c_return") or not frame.f_code.co_filename.startswith(WRITE_SIDE):
            return
        # An error that is raised as a generator is collected goes nowhere.
        if not frame.f_code.co_flags & inspect.CO_GENERATOR and next(self._points) == 0:
            self.struck = True
            raise self._error


def write_whatever_is_raised(writer):
    """The rows that it took, and how many of them it called stored."""
    accepted, confirmed = [], 0
    for step in (0, 1, "flush", [2, 3], 4.5, "close", "close"):
        with contextlib.suppress(KeyboardInterrupt, MemoryError, snapshot.SnapshotError):
            if isinstance(step, str):
                getattr(writer, step)()
                confirmed = len(accepted)
            elif isinstance(step, list):
                writer.write_batch({"i": step})
                accepted += step
            else:
                writer.write({"i": step})
                accepted.append(step)
    return accepted, confirmed


@pytest.mark.parametrize(("error", "where"), [(KeyboardInterrupt, sys), (MemoryError, threading)])
def test_a_fault_at_any_point_loses_no_row_in_silence(error, where, monkeypatch):
    """The first is raised on the caller's thread, and the second on those that compress, store and commit."""
    monkeypatch.setattr(background, "_FIRST_FLUSH", math.inf)
    states = set()
    for point in itertools.count():
        fault = Fault(error, point)
        with in_memory() as url:
            writer = snapshot.Writer(url, flush_interval=99)
            where.setprofile(fault)
            try:
                accepted, confirmed = write_whatever_is_raised(writer)
            finally:
                where.setprofile(None)
            state, stored = snapshot.status(url).state, [row["i"] for row in snapshot.load(url, partial=True)]
        assert stored == sorted(set(stored)), point
        assert set(accepted if state == "finished" else accepted[:confirmed]) <= set(stored), point
        states.add(state)
        if not fault.struck:
            break
    assert states == {"finished", "failed"}
    assert (point > 20, stored) == (True, [0, 1, 2, 3, 4.5])


def test_save_and_distributed_save_have_the_same_defaults():
    defaults = dict(snapshot.save.__kwdefaults__)
    for name in ("map", "depends_on", "engine", "storage_options"):
        del defaults[name]
    assert SaveOptions.checked(**defaults) == SaveOptions()
