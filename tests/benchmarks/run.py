"""What one run was asked for, and how its measurements declare their targets."""

import contextlib
import functools
import operator
import os
import pathlib
import statistics
import sys
import tempfile
import time
import traceback
from dataclasses import dataclass
from unittest import mock

RUNS = 3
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


def measures(*targets, runs=RUNS):
    """Decorates a function of a run and an empty folder, which yields a value and a detail for each target in turn.

    The result takes a run, calls the function `runs` times, and returns each target's median outcome. One call is
    enough for a count, and for a function that takes its own medians. If it raises, the targets not yet reached fail.
    """

    def decorate(function):
        def once(run):
            outcomes = []
            try:
                with progress(function.__name__), run.folder() as folder:
                    for target, figure in zip(targets, function(run, pathlib.Path(folder)), strict=True):
                        outcomes.append(target.measured(*figure))
            except Exception as error:
                reason = report_failure(error)
                outcomes += [target.failed(reason) for target in targets[len(outcomes) :]]
            return outcomes

        @functools.wraps(function)
        def measure(run):
            rounds = [once(run)]
            while len(rounds) < runs and rounds[-1][-1].verdict != "failed":
                rounds.append(once(run))
            return list(map(_median_outcome, zip(*rounds, strict=True)))

        return measure

    return decorate


def _median_outcome(outcomes):
    failed = [each for each in outcomes if each.verdict == "failed"]
    return failed[0] if failed else sorted(outcomes, key=lambda each: each.value)[len(outcomes) // 2]


def median_of(function, *arguments, **options):
    return statistics.median(function(*arguments, **options) for _ in range(RUNS))


def medians_in_turn(*functions):
    """The median of what each returns. They take turns, so that a slow spell of the machine falls on all alike."""
    rounds = [[function() for function in functions] for _ in range(RUNS)]
    return list(map(statistics.median, zip(*rounds, strict=True)))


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


def bytes_under(folder):
    return sum(file.stat().st_size for file in pathlib.Path(folder).rglob("*") if file.is_file())
