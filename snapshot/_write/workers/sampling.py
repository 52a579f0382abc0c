"""Digests of what a few calls gave, from across the input, for `mode="cache"` to replay."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from snapshot._format.capture import capture
from snapshot._format.decode import decode_rows
from snapshot._format.images import UnreadableImage
from snapshot._format.packed import unpacked
from snapshot._table.observations import Sample
from snapshot._table.records import Position, Span
from snapshot._write.fingerprint.walker import Walker, hash_of
from snapshot._write.sources.source import BadItem, Items, Piece, Source
from snapshot._write.workers.calls import Call
from snapshot._write.workers.outcomes import Outcome, Raised, Result, Row

PLACES = 8  # in the input, evenly spaced
_MOST_RESULTS, _MOST_ROWS_OF_A_BATCH = 16, 256
# Where items have no numbers, a replay reads up to them, so these are the calls that count from a split's start.
_EARLY_CALLS = (0, 1, 2, 3, 7, 15, 31, 63)


def digest_of(outcome: Outcome) -> str | None:
    """None if the call failed."""
    results = [outcome] if isinstance(outcome, Row) else itertools.islice(outcome, _MOST_RESULTS)
    return _joined(list(map(_of_result, results)))


def _joined(digests: list[str | None]) -> str | None:
    return None if None in digests else hash_of(digests)


def _of_result(result: Result) -> str | None:
    if isinstance(result, Raised):
        return None
    try:
        if isinstance(result, Row):
            return Walker().whole(unpacked(capture(result.value)[0]), "row")
    except UnreadableImage:
        return None
    return Walker().whole([result.num_rows, decode_rows(result.slice(0, _MOST_ROWS_OF_A_BATCH))], "rows")


def items_in(call: Call) -> int:
    return sum(length for _, length in call.runs) or 1


class CallSampler:
    """For one split. A call need not be shown while its end, as unit plus items, is short of `due`."""

    def __init__(self, save: str, source: Source, span: Span, keep: Callable[[Sample], None]) -> None:
        self._save, self._are_items, self._start, self._keep = save, source.units_are_items, span.start, keep
        places = {(source.units - 1) * number // (PLACES - 1) for number in range(PLACES)}
        self._places = sorted(place for place in places if span.start.unit <= place < span.stop)
        self._early = [] if self._are_items or not self._places else list(_EARLY_CALLS)
        self._calls = 0
        self.due = self._due()

    def _due(self) -> float:
        return 0 if self._early else self._places[0] if self._places else math.inf

    def _chooses(self, start: Position, items: int) -> bool:
        reach = start.unit + start.items + items - 1 if self._are_items else start.unit
        is_chosen = bool(self._early) and self._calls >= self._early[0]
        if is_chosen:
            self._early = self._early[1:] if items == 1 else []
        while self._places and self._places[0] <= reach:
            is_chosen = self._places.pop(0) is not None
        self._calls, self.due = self._calls + 1, self._due()
        return is_chosen

    def see(self, call: Call, outcome: Outcome) -> Outcome:
        """The outcome, to be used in its place."""
        if not self._chooses(call.start, items_in(call)) or call.unreadable:
            return outcome
        if isinstance(outcome, Row):
            self._note(call, digest_of(outcome))
            return outcome
        return self._passing(call, outcome)

    def _passing(self, call: Call, results: Iterator[Result]) -> Iterator[Result]:
        digests = []
        for result in itertools.islice(results, _MOST_RESULTS):
            digests.append(_of_result(result))
            yield result
        self._note(call, _joined(digests))
        yield from results

    def _note(self, call: Call, rows: str | None) -> None:
        start, end = (Position(at.unit, at.items) for at in (call.start, call.end))
        if rows:
            self._keep(Sample(self._save, start, end, items_in(call), rows))

    def see_items(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        """Of a source without a `map`."""
        for piece in pieces:
            if isinstance(piece, pa.RecordBatch) and piece.num_rows and self.due < math.inf:
                passed = self._calls + piece.num_rows
                self._see_item(decode_rows(piece.slice(0, 1))[0])
                self._calls = passed
            self._calls += isinstance(piece, BadItem)
            if isinstance(piece, Items):
                piece = Items(items := iter(piece.values))
                yield Items(self._while_wanted(items))
            yield piece

    def _while_wanted(self, items: Iterator[Any]) -> Iterator[Any]:
        first = self._start.unit + self._start.items
        for item in items if self.due < math.inf else ():
            if self._are_items and first + self._calls < self.due:
                self._calls += 1
            else:
                self._see_item(item)
            yield item
            if self.due == math.inf:
                return

    def _see_item(self, item: Any) -> None:
        at = Position(self._start.unit, self._start.items + self._calls)
        self.see(Call(at, at, item), Row(item))
