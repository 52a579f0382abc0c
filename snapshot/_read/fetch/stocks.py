"""Reading several sources: the stocks that a plan lists, and each span gathered from them."""

import collections
import contextlib
import functools
import operator
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.batches import from_columns
from snapshot._format.conform import conform_batch
from snapshot._format.rowtype import RowType
from snapshot._prefetch import ahead
from snapshot._read.fetch.block_buffer import BlockBuffer
from snapshot._read.fetch.blocks import THREADS_ON_DISK
from snapshot._read.fetch.buffer import Buffer, merged
from snapshot._read.fetch.combined import Combined
from snapshot._read.fetch.leading import Lead
from snapshot._read.fetch.memory import give_back_memory
from snapshot._read.fetch.picking import ReadContext
from snapshot._read.fetch.readable import Readable, is_remote
from snapshot._read.plan.randomness import Numbers
from snapshot._read.plan.spans import RankSpan, Stock, Stocked, stocked_for

_SOURCES_AT_ONCE = 8  # from a store


class StockReader:
    """Its `load` is for one execution."""

    def __init__(self, sources: Sequence[Readable], row_type: Callable[[], RowType], has_large_windows: bool) -> None:
        self._sources, self._row_type, self._has_large_windows = sources, row_type, has_large_windows
        self._threads = _SOURCES_AT_ONCE if any(map(is_remote, sources)) else THREADS_ON_DISK
        self._held: dict[Stock, Buffer] = {}
        self._lead: Lead | None = Lead()
        self._given = 0
        self._final_type: RowType | None = None

    def load(self, span: RankSpan, reading: ReadContext) -> Buffer:
        stocked, self._given = span.stocked or stocked_for(span.picks), self._given + len(span.picks.rows)
        if self._lead:
            windows = [(self._sources[stock.source], len(stock.rows)) for stock in stocked.stocks]
            if leading := self._lead.reading(self._given, windows, reading):
                return self._gathered(stocked_for(span.picks), span, leading)
        with self._lead or contextlib.nullcontext():
            self._lead = None
            return self._gathered(stocked, span, reading)

    def _gathered(self, stocked: Stocked, span: RankSpan, reading: ReadContext) -> Buffer:
        self._hold(stocked.stocks, reading)
        buffers: list[Buffer] = []
        owners, inner = np.empty_like(span.picks.rows), np.empty_like(span.picks.rows)
        for stock, picks, places in stocked.parts:
            owners[picks], inner[picks] = len(buffers), np.arange(len(picks))
            buffers.append(self._held[stock].subset(places) or _copied(self._held[stock], places))
        return merged(buffers, owners, inner, self._final_type or self._type_so_far())

    def _hold(self, stocks: list[Stock], reading: ReadContext) -> None:
        for stock in stocks:
            if stock.rest_of and stock.rest_of in self._held:
                self._held[stock] = self._held.pop(stock.rest_of).last(len(stock.rows))
        count, self._held = len(self._held), {stock: self._held[stock] for stock in stocks if stock in self._held}
        if self._has_large_windows and len(self._held) < count:
            give_back_memory()

        def read(stock: Stock) -> None:
            self._held[stock] = self._sources[stock.source].load(stock.rows, None, reading)

        self.at_once([functools.partial(read, stock) for stock in stocks if stock not in self._held])

    def at_once(self, calls: Sequence[Callable[[], None]]) -> None:
        """Each may need only one request, and their latencies must not add up."""
        results = (
            ahead(operator.call, calls, self._threads, len(calls)) if len(calls) > 1 else map(operator.call, calls)
        )
        collections.deque(results, 0)

    def _type_so_far(self) -> RowType:
        is_final = all(version.complete for source in self._sources for version in source.versions())
        row_type = self._row_type()
        self._final_type = row_type if is_final else None
        return row_type


def _copied(buffer: Buffer, places: Numbers) -> Buffer:
    """One draw from each source for many steps costs far less than one for each step."""
    return BlockBuffer([conform_batch(buffer.draw(places), buffer.row_type.schema)], None, buffer.row_type)


def with_names(buffer: Buffer, column: str, names: list[str], sources: Numbers) -> Buffer:
    field = pa.field(column, pa.string())
    named = pa.record_batch([pa.array(names, pa.string()).take(kinds.numbers(sources))], pa.schema([field]))
    row_type = RowType(buffer.row_type.schema.append(field), buffer.row_type.facts)

    def joined(rows: pa.RecordBatch, names: pa.RecordBatch) -> pa.RecordBatch:
        return from_columns([*rows.columns, *names.columns], row_type.schema, len(rows))

    return Combined([buffer, BlockBuffer([named], np.arange(len(named)), RowType(named.schema))], row_type, joined)
