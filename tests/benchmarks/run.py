"""What one run was asked for, and how its measurements declare their targets."""

import contextlib
import functools
import operator
import os
import pathlib
import sys
import tempfile
import time
import traceback
from dataclasses import dataclass
from unittest import mock

_RELATIONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclass(frozen=True)
class Run:
    scale: float
    tools: list
    workloads: list
    venvs: pathlib.Path
    scratch: pathlib.Path | None

    def scaled(self, count, least=1):
        return max(round(count * self.scale), least)

    def folder(self):
        return tempfile.TemporaryDirectory(prefix="snapshot-benchmark-", dir=self.scratch)


@dataclass(frozen=True)
class Target:
    what: str
    relation: str
    limit: float
    unit: str = "times"

    def measured(self, value, detail=""):
        return Outcome(self, "met" if _RELATIONS[self.relation](value, self.limit) else "missed", value, detail)

    def failed(self, reason):
        return Outcome(self, "failed", None, reason)


@dataclass(frozen=True)
class Outcome:
    target: Target
    verdict: str
    value: float | None
    detail: str


def measures(*targets):
    """Decorates a function of a run and an empty folder, which yields a value and a detail for each target in turn.

    The result takes a run and returns outcomes. If the function raises, only the targets not yet reached fail.
    """

    def decorate(function):
        @functools.wraps(function)
        def measure(run):
            outcomes = []
            try:
                with progress(function.__name__), run.folder() as folder:
                    for target, figure in zip(targets, function(run, pathlib.Path(folder)), strict=True):
                        outcomes.append(target.measured(*figure))
            except Exception as error:
                reason = report_failure(error)
                outcomes += [target.failed(reason) for target in targets[len(outcomes) :]]
            return outcomes

        return measure

    return decorate


@contextlib.contextmanager
def progress(what):
    began = time.perf_counter()
    try:
        yield
    finally:
        print(f"{time.perf_counter() - began:6.1f} s  {what}", file=sys.stderr)


@contextlib.contextmanager
def syncing_only_at_the_end():
    """For building up a state that is not timed, where thousands of syncs would take minutes."""
    with mock.patch("os.fsync", lambda descriptor: None):
        yield
    os.sync()


def report_failure(error):
    """Print all of it, and return a line for a table."""
    traceback.print_exception(error, file=sys.stderr)
    return (str(error).strip() or type(error).__name__).splitlines()[-1][:160]


def seconds_for(function, *arguments, **options):
    began = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - began
