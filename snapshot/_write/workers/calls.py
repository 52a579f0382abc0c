"""A span of a source as pieces, and as calls of `map`."""

import contextlib
import copy
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from snapshot._format.capture import capture, is_storable
from snapshot._format.decode import decode_rows
from snapshot._format.packed import unpacked
from snapshot._table.records import Position, Span
from snapshot._write.fingerprint.stamps import digest
from snapshot._write.sources.source import At, BadItem, Items, Piece, Source
from snapshot.errors import SourceChangedError


class Call(NamedTuple):
    """One item, or one batch, and the items within it that could not be read."""

    start: Position
    end: Position
    payload: Any
    unreadable: tuple[tuple[Position, Exception], ...] = ()
    runs: tuple[tuple[Position, int], ...] = ()  # of a batch's readable items: where each starts, and its length

    def position_of(self, offset: int) -> Position:
        """Of one of its readable items."""
        for start, length in self.runs:
            if offset < length:
                return Position(start.unit, start.items + offset)
            offset -= length
        return Position(self.start.unit, self.start.items, 0, self.end.witness)


NOTHING = object()  # the payload of a call that has only unreadable items


def witness(item: Any) -> str:
    return digest(capture(item)[0])


def pieces_of(source: Source, span: Span, force: bool) -> Iterator[Piece]:
    """The pieces from the span's position on. The items before it are read past, and never mapped."""
    start, left, last = span.start, span.start.items, None
    pieces = source.read(start.unit, span.stop)
    with contextlib.closing(pieces):  # type: ignore[type-var]
        for piece in pieces:
            if not left:
                yield piece
                continue
            if isinstance(piece, At):
                if piece.unit > start.unit:  # its part has lost items, which only a forced resume lets through
                    left = 0
                    yield piece
                continue
            passed, last, rest = pass_over(piece, left, start.witness is not None)
            left -= passed
            if not left:
                _check_repeats(start, last, force)
                yield from rest
    if left and not force:
        raise _changed(f"it ended after {start.items - left:,} items, and {start.items:,} are saved already")


def pass_over(
    piece: Items | BadItem | pa.RecordBatch, count: int, witnessed: bool
) -> tuple[int, str | None, list[Piece]]:
    """How many items were passed, the witness of the last if that was all of them, and what is left of the piece."""
    if isinstance(piece, BadItem):
        return 1, None, []
    if isinstance(piece, Items):
        values, passed, item = iter(piece.values), 0, None
        for passed, item in enumerate(itertools.islice(values, count), 1):  # noqa: B007
            pass
        return passed, witness(item) if witnessed and passed == count else None, [Items(values)]
    if piece.num_rows < count:
        return piece.num_rows, None, []
    return count, witness(decode_rows(piece.slice(count - 1, 1))[0]) if witnessed else None, [piece.slice(count)]


def _check_repeats(start: Position, last: str | None, force: bool) -> None:
    if start.witness not in (None, last) and not force:
        raise _changed(f"item {start.items - 1:,} is not what it was when it was saved")


def _changed(how: str) -> SourceChangedError:
    return SourceChangedError(
        f"The source does not repeat itself: {how}. Resume with the same items in the same order, or pass force=True "
        "(--force) to go on after as many items as are saved."
    )


def item_calls(source: Source, span: Span, force: bool) -> Iterator[Call]:
    at, is_stream = span.start, source.is_stream
    for piece in pieces_of(source, span, force):
        if isinstance(piece, At):
            at = at if piece.unit == at.unit else Position(piece.unit)
        elif isinstance(piece, BadItem):
            start, at = at, Position(at.unit, at.items + 1)
            yield Call(start, at, NOTHING, ((start, piece.error),))
        else:
            for item in piece.values if isinstance(piece, Items) else decode_rows(piece):
                start, at = at, Position(at.unit, at.items + 1, 0, witness(item) if is_stream else None)
                yield tuple.__new__(Call, (start, at, item, (), ()))  # in half the time


def batch_calls(source: Source, span: Span, force: bool, size: int) -> Iterator[Call]:
    """Batches start afresh on the source's own grid, so they are the same wherever splits and crashes fall."""
    start = span.start
    while start.unit < span.stop:
        stop = min(source.batch_boundary(start.unit + 1, size), span.stop)
        yield from _batches(source, Span(start, stop), force, size)
        start = Position(stop)


def _batches(source: Source, span: Span, force: bool, size: int) -> Iterator[Call]:
    start, unit, items, count = span.start, span.start.unit, span.start.items, 0
    held: list[Any] = []
    unreadable: list[tuple[Position, Exception]] = []
    runs: list[tuple[Position, int]] = []
    for piece in pieces_of(source, span, force):
        if isinstance(piece, At):
            unit, items = piece.unit, items if piece.unit == unit else 0
            continue
        values = iter(piece.values) if isinstance(piece, Items) else None
        while True:
            if isinstance(piece, BadItem):
                unreadable.append((Position(unit, items), piece.error))
                taken = 1
            else:
                if values is None:
                    more, piece = piece[: size - count], piece[size - count :]  # type: ignore[index]
                else:
                    more = list(map(_own_copy, itertools.islice(values, size - count)))
                taken = len(more)
                held += [more] if taken else []
                runs += [(Position(unit, items), taken)] if taken else []
            items, count = items + taken, count + taken
            if count < size:
                break
            seen = source.is_stream and values is not None
            end = Position(unit, items, 0, witness(held[-1][-1]) if seen else None)
            yield Call(start, end, held or NOTHING, tuple(unreadable), tuple(runs))
            start, held, unreadable, runs, count = end, [], [], [], 0
            if isinstance(piece, BadItem):
                break
    if count:
        yield Call(start, Position(unit, items), held or NOTHING, tuple(unreadable), tuple(runs))


def _own_copy(item: Any) -> Any:
    """The source may reuse an item while the rest of its batch is read."""
    copied = capture(item)[0]
    if is_storable(copied):
        return unpacked(copied)
    try:
        return copy.deepcopy(item)
    except TypeError:  # open files and the like
        return item
