"""Carries one span of a source, through `map`, into a chunk writer."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from msgspec.structs import replace

from snapshot._format.images import UnreadableImage
from snapshot._notices import Warnings, collecting
from snapshot._table.publication import past_max_errors
from snapshot._table.publisher import NO_RETURN
from snapshot._table.records import Failure, Position, Span
from snapshot._write.sources.source import At, BadItem, Items, Source, WholeChunk
from snapshot._write.workers.calls import NOTHING, Call, batch_calls, item_calls, pieces_of
from snapshot._write.workers.chunk_writer import ChunkWriter, Stopped
from snapshot._write.workers.in_flight import InFlight
from snapshot._write.workers.mapping import Transform
from snapshot._write.workers.outcomes import INTERRUPTIONS, Outcome, Raised, Row
from snapshot._write.workers.sampling import CallSampler, items_in
from snapshot._write.workers.tracer import Tracer

T = TypeVar("T")
_NONES_BEFORE_A_WARNING = 20

# Runs the calls somewhere else, and hands over their outcomes in order. Its last argument raises to stop it.
MapRunner = Callable[[Iterator[Call], Callable[[Call, Outcome], None], Callable[[], None]], None]


class Failed(BaseException):
    """The save cannot go on."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def calls_of(source: Source, transform: Transform, span: Span, force: bool) -> Iterator[Call]:
    size = transform.batch_size
    return batch_calls(source, span, force, size) if size else item_calls(source, span, force)


def locate_call(source: Source, transform: Transform | None, start: Position) -> str:
    item = source.locate(start.unit, start.items)
    return f"the batch that starts at {item}" if transform and transform.batch_size else item


class ReturnCheck:
    """Watches the first results of `map` for a forgotten `return`."""

    def __init__(self) -> None:
        self._left = _NONES_BEFORE_A_WARNING

    def see(self, result: object, warnings: Warnings) -> bool:
        """False once it has seen enough."""
        self._left = self._left - 1 if result is None else -1
        if not self._left:
            warnings.setdefault(*NO_RETURN)
        return self._left > 0


@dataclass
class SpanCopier:
    source: Source
    transform: Transform | None
    chunk_writer: ChunkWriter
    force: bool
    max_errors: int
    errors: int  # items skipped so far, by anyone, as far as we know
    map_runner: MapRunner | None = None
    careful: bool = False
    return_check: "ReturnCheck | None" = None
    sampler: CallSampler | None = None
    tracer: Tracer | None = None

    def run(self, span: Span) -> Failure | None:
        """Returns why it could not reach the end. Raises `Stopped` if the chunk writer does."""
        try:
            with collecting(self.chunk_writer.warnings):
                if self.transform is None:
                    self._copy(span)
                else:
                    self._map(span, self.transform)
        except Failed as failed:
            return failed.failure
        except (Stopped, SystemExit, *INTERRUPTIONS):
            raise
        except BaseException as error:
            return self.blame_source(error)
        return None

    def blame_source(self, error: BaseException) -> Failure:
        return Raised.by("the source", error).failure(self._locate(self.chunk_writer.position()))

    def _copy(self, span: Span) -> None:
        pieces = pieces_of(self.source, span, self.force)
        for piece in self.sampler.see_items(pieces) if self.sampler else pieces:
            if isinstance(piece, Items):
                self.chunk_writer.add_rows(self._paced(piece.values))
            elif isinstance(piece, At):
                if piece.unit != span.start.unit:
                    self.chunk_writer.mark(Position(piece.unit))
                    if self.source.units_are_chunks:
                        self.chunk_writer.flush()
            elif isinstance(piece, BadItem):
                at = self.chunk_writer.position()
                skipped = self._skip(Raised.by("the source", piece.error), at)
                self.chunk_writer.mark(Position(at.unit, at.items + 1), skipped=(skipped,))
            elif isinstance(piece, WholeChunk):
                self.chunk_writer.add_chunk(piece)
            else:
                self.chunk_writer.add_batch(piece)

    def _map(self, span: Span, transform: Transform) -> None:
        calls, check = calls_of(self.source, transform, span, self.force), self.chunk_writer.raise_if_stopped
        if self.map_runner:
            self.map_runner(calls, self.emit, check)
        elif transform.is_concurrent:
            with InFlight(transform, self.max_errors, check) as in_flight:
                in_flight.start(self._paced(calls, in_flight.drain), self.emit)
                in_flight.drain()
        else:
            for call in self._paced(calls):
                self.emit(call, iter(()) if call.payload is NOTHING else transform(call.payload, check))

    def emit(self, call: Call, outcome: Outcome) -> None:
        chunk_writer, tracer = self.chunk_writer, self.tracer
        if self.sampler and call.end.unit + call.end.items >= self.sampler.due:
            outcome = self.sampler.see(call, outcome)
        if (
            self.return_check
            and type(outcome) is Row
            and not self.return_check.see(outcome.value, chunk_writer.warnings)
        ):
            self.return_check = None
        if type(outcome) is Row and not call.start.rows:
            if tracer:
                tracer.one_row(1)
            chunk_writer.mark(call.end, after_next_row=True)
            try:
                chunk_writer.add_rows(outcome)  # a Row is a tuple of its one value
                return
            except UnreadableImage as error:  # the marks that follow take the place of that one
                outcome = iter([Raised.by("map", error)])
                if tracer:
                    tracer.take_back()
        skipped = [self._skip(Raised.by("the source", error), at) for at, error in call.unreadable]
        if tracer:
            tracer.begin(items_in(call))
        first_row = chunk_writer.rows - call.start.rows
        chunk_writer.mark(call.start, within_item=True)
        try:
            self._add_results(call, [outcome] if isinstance(outcome, Row) else outcome, skipped)
        except UnreadableImage as error:
            skipped.append(self._skip_in(call, Raised.by("map", error, rows=chunk_writer.rows - first_row)))
        if tracer:
            tracer.end(chunk_writer.rows - first_row)
        chunk_writer.mark(call.end, skipped=tuple(skipped))

    def _add_results(self, call: Call, results: Iterable[Any], skipped: list[Failure]) -> None:
        """All but the rows that are saved already."""
        saved = call.start.rows
        for kind, run in itertools.groupby(results, type):
            if kind is Row:
                saved -= saved and sum(1 for _ in itertools.islice(run, saved))
                self.chunk_writer.add_rows(itertools.chain.from_iterable(run))
            elif kind is Raised:
                skipped.extend(self._skip_in(call, raised) for raised in run)
            else:
                for batch in run:
                    if saved < len(batch):
                        self.chunk_writer.add_batch(batch.slice(saved))
                    saved = max(saved - len(batch), 0)

    def _skip_in(self, call: Call, raised: Raised) -> Failure:
        at = call.position_of(raised.offset or 0)
        if self.tracer:
            self.tracer.fail(raised.offset)
        if raised.offset is not None:
            return self._skip(raised, replace(at, rows=raised.rows))
        # A retry may fail again before it is past the rows that are saved.
        at, count = replace(at, rows=max(raised.rows, call.start.rows)), sum(length for _, length in call.runs)
        return self._skip(raised, at, count or 1, locate_call(self.source, self.transform, call.start))

    def _skip(self, raised: Raised, at: Position, count: int = 1, where: str | None = None) -> Failure:
        failure = raised.failure(where or self._locate(at))
        if raised.fatal:
            raise Failed(failure)
        self.errors += 1
        if self.errors > self.max_errors:
            raise Failed(past_max_errors(failure, self.max_errors))
        return replace(failure, at=self.source.in_input(at), count=count)

    def _locate(self, position: Position) -> str:
        return self.source.locate(position.unit, position.items)

    def _paced(self, items: Iterable[T], finish_calls: Callable[[], None] = lambda: None) -> Iterable[T]:
        return self._committing_often(items, finish_calls) if self.careful else items

    def _committing_often(self, items: Iterable[T], finish_calls: Callable[[], None]) -> Iterator[T]:
        """Commit after items 1, 2, 4 and so on. Each crash then halves the way to the item that causes it."""
        for count, item in enumerate(items, 1):
            yield item
            if count & (count - 1) == 0:
                finish_calls()
                self.chunk_writer.drain()
