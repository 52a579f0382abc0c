"""What came of a call of `map`: rows, batches and errors."""

import reprlib
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from snapshot._format.capture import capture
from snapshot._format.images import UnreadableImage
from snapshot._format.kinds import size_of
from snapshot._storage.urls import without_credentials
from snapshot._table.records import Failure
from snapshot.errors import SnapshotError

_LONGEST_MESSAGE, _LONGEST_TRACEBACK = 2_000, 20_000


class _Preview(reprlib.Repr):
    """Credentials go first: shortening a URL may keep its end, and lose what shows that to be a query."""

    def repr_str(self, x: str, level: int) -> str:
        return super().repr_str(without_credentials(x), level)

    def repr_instance(self, x: Any, level: int) -> str:
        try:
            return without_credentials(repr(x))[: self.maxother]
        except Exception:
            return f"<{type(x).__name__}>"


_preview = _Preview()
_preview.maxstring = _preview.maxother = 80


def preview_of(item: Any) -> str:
    return _preview.repr(item)[:300]


# Any other exception is a failure, even one that is no `Exception`, such as the panic of a Rust library.
INTERRUPTIONS = (KeyboardInterrupt, GeneratorExit)


class Raised(NamedTuple):
    """An error, as text that can cross processes. `offset` is the item's place in its batch, if that is known."""

    kind: str
    message: str
    traceback: str | None
    offset: int | None = None
    preview: str | None = None
    fatal: bool = False  # `max_errors` does not cover it
    rows: int = 0  # that the call gave first

    @staticmethod
    def by(culprit: str, error: BaseException, **details: Any) -> "Raised":
        if culprit == "the source" and isinstance(error, SnapshotError):
            public = next(kind for kind in type(error).__mro__ if kind.__module__ == SnapshotError.__module__)
            return Raised(public.__name__, str(error)[:_LONGEST_MESSAGE], None, **details)
        frames = error.__traceback__
        while frames and frames.tb_next and frames.tb_frame.f_globals.get("__name__", "").startswith("snapshot._"):
            frames = frames.tb_next
        trace = "".join(traceback.format_exception(type(error), error, frames))[-_LONGEST_TRACEBACK:]
        message = f"{culprit} raised {traceback.format_exception_only(error)[-1].strip()}"[:_LONGEST_MESSAGE]
        # An exit may come from the program's signal handler, so it is no reason to skip the item.
        return Raised("SaveFailedError", message, trace, **{"fatal": isinstance(error, SystemExit), **details})

    def failure(self, where: str) -> Failure:
        item = f"{where} ({self.preview})" if self.preview else where
        located = self.traceback or self.fatal
        message = f"At {item}, {self.message}" if located else self.message
        return Failure(self.kind, *(text and _printable(text) for text in (message, item, self.traceback)))  # type: ignore[arg-type]


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


class Row(NamedTuple):
    """What a plain function returned."""

    value: Any


Result: TypeAlias = Row | pa.RecordBatch | Raised
# What one call gave: a row, or any number of rows and batches with the errors among them.
Outcome = Row | Iterator[Result]


@dataclass
class HeldOutcome:
    """A copy of all that a call gave, which can wait for its turn or go to another process."""

    results: list[Result] = field(default_factory=list)
    is_one_row: bool = False  # that a function returned
    rows: int = 0
    size: int = 0

    @staticmethod
    def of(outcome: Outcome) -> "HeldOutcome":
        held = HeldOutcome(is_one_row=isinstance(outcome, Row))
        try:
            held.extend([outcome] if isinstance(outcome, Row) else outcome)
        except UnreadableImage as error:
            return HeldOutcome([*held.results, Raised.by("map", error, rows=held.rows)], False, held.rows, held.size)
        return held

    def extend(self, results: Iterable[Result]) -> None:
        for result in results:
            if isinstance(result, Row):
                value, size = capture(result.value)
                result, self.rows, self.size = Row(value), self.rows + 1, self.size + size
            elif not isinstance(result, Raised):
                self.rows, self.size = self.rows + result.num_rows, self.size + size_of(result)
            self.results.append(result)

    @property
    def errors(self) -> list[Raised]:
        return [result for result in self.results if isinstance(result, Raised)]

    @property
    def is_worth_a_retry(self) -> bool:
        return any(not error.fatal for error in self.errors)

    def outcome(self) -> Outcome:
        first = self.results[0] if self.is_one_row else None
        return first if isinstance(first, Row) else iter(self.results)
