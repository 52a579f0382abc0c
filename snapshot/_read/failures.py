"""What becomes of the rows on which a loader's `map` fails."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._notices import show_warning
from snapshot._read.feed import Feed, Place
from snapshot._read.fetch.executor import Batches
from snapshot._read.fetch.formats import Faulty, MapFailure
from snapshot._read.fetch.mapping import Runs
from snapshot._read.fetch.row_function import UnusableResultError
from snapshot._read.locating import located_row, row_in_words
from snapshot._read.plan.spans import RankSpan

_SKIPPED = pa.schema([("source", pa.string()), ("row_id", pa.int64()), ("error", pa.string())])
_MOST_WARNINGS = 10


class Failures:
    """Of one loader, over all its epochs. A row that fails again counts once."""

    def __init__(self) -> None:
        self._lines: dict[str, list[dict[str, Any]]] = {}
        self.raised_before: Place | None = None  # the place after the batch whose error was raised last

    def table(self) -> pa.Table:
        return pa.Table.from_pylist(list(itertools.chain(*self._lines.values())), _SKIPPED)

    def settled(self, runs: Runs, feed: Feed, start: Place) -> Runs:
        """On the loop's own thread, so a failure counts when its batch is due, however far ahead it was mapped."""

        def settle(run: Iterator[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
            for position, item in run:
                if type(item) is not Faulty:
                    yield position, item
                    continue
                self.raised_before = Place(start.epoch, position, 0, feed.settings(start).lanes)
                try:
                    for number in range(len(item.failures)):
                        if not self._counted(item.failures[number], feed):
                            raise item.failures[number].error
                    items = item.items or _standing_in(item.failures, feed, start.epoch)
                finally:
                    item.failures.clear()  # or an error and its frames would keep each other, and the workers
                self.raised_before = None
                yield from ((position, each) for each in items)

        with contextlib.closing(runs):
            yield from map(settle, runs)

    def _counted(self, failure: MapFailure, feed: Feed) -> bool:
        """False if its error is to be raised."""
        lines, most = located_row(feed.named_sources(), failure.source, failure.row), feed.options.max_errors
        key, row, error = repr(lines.to_pydict()), row_in_words(lines), failure.error
        if isinstance(error, UnusableResultError):
            error.add_note(f"That was for {row}.")
            return False
        if key in self._lines:
            return True
        if len(self._lines) >= most:
            advice = "To leave such rows out, pass max_errors; or for this one, exclude."
            advice = f"That is one more than max_errors={most}; see loader.skipped." if most else advice
            error.add_note(f"The loader's map failed on {row}. {advice}")
            return False
        # From a worker process, the message is the whole traceback.
        text = getattr(error, "summary", None) or f"{type(error).__name__}: {error}"
        self._lines[key] = [line | {"error": text} for line in lines.select(["source", "row_id"]).to_pylist()]
        if len(self._lines) <= _MOST_WARNINGS:
            last = "; loader.skipped will list any others" * (len(self._lines) == _MOST_WARNINGS < most)
            show_warning(f"left out {row}, as map raised {text:.200}{last}")
        return True


def _standing_in(failures: list[MapFailure], feed: Feed, epoch: int) -> list[Any]:
    """For a batch that has no row left: one of other rows, unless it may be missing."""
    formatter, gaps = feed.options.formatter, feed.gaps()
    if not formatter.refills:
        return []
    failures = failures[: 1 if feed.options.has_a_budget else None]
    sources, rows = np.array([(failure.source, failure.row) for failure in failures]).T
    for picks in gaps.candidates(sources, rows):
        if gaps.cannot_stand_in(picks).any():
            picks = gaps.stand_ins(picks)
        (read,) = feed.read(iter([RankSpan(picks, np.array([len(rows)]), range(1), 0)]))
        assert isinstance(read, Batches)
        (item,) = formatter.items(read.table, read.row_type, read.private, picks, read.edges, epoch)
        if items := item.items if type(item) is Faulty else [item]:
            return items
    failures[0].error.add_note("The loader's map also failed on every row that was tried in its place.")
    raise failures[0].error


@dataclasses.dataclass
class GoingOn(Iterator[Any]):
    """A loop that, like torch's, gives the next batch after one whose `map` raised. A generator would have ended."""

    items: Generator[Any]
    after_an_error: Callable[[], Generator[Any] | None]

    def __next__(self) -> Any:
        try:
            return next(self.items)
        except StopIteration:
            raise
        except Exception:
            self.items = self.after_an_error() or self.items
            raise

    def close(self) -> None:
        self.items.close()
