"""A mixture's rows, for one pass of one rank."""

import bisect
import collections
import functools
import math
import operator
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.batches import from_columns
from snapshot._format.conform import conform_batch
from snapshot._format.rowtype import RowType
from snapshot._notices import notice
from snapshot._prefetch import ahead
from snapshot._read.fetch.block_buffer import BlockBuffer
from snapshot._read.fetch.blocks import THREADS_ON_DISK, Columns
from snapshot._read.fetch.buffer import Buffer, grouped, merged
from snapshot._read.fetch.combined import Combined
from snapshot._read.fetch.memory import WORTH_GIVING_BACK, give_back_memory
from snapshot._read.fetch.picking import Reading
from snapshot._read.loading.options import LoaderOptions
from snapshot._read.loading.orders import is_remote, needs_every_row
from snapshot._read.mixing.source import SourceOrder, SourceReader, SourceSettings
from snapshot._read.mixing.spec import SCALE, MixSpec
from snapshot._read.mixing.steps import lanes_of
from snapshot._read.plan.blend import Blend, Stage
from snapshot._read.plan.layout import PIECE, Layout
from snapshot._read.plan.partition import Partition
from snapshot._read.plan.randomness import Numbers, key_of
from snapshot._read.rows.rows import Extent, Rows
from snapshot._table.version import Version

ENDLESS = 2**60
_LEAST_SHARE_OF = 64  # a rare source still needs a few blocks for each rank
_SOURCES_AT_ONCE = 8  # from a store
_LEAST_WINDOW_BYTES, _MOST_WINDOW_BYTES = 1 << 20, 32 << 20  # what a rank takes from its sources at a time


def blend_of(spec: MixSpec, stages: list[Stage], options: LoaderOptions, epoch: int, lanes: int) -> Blend:
    return Blend(stages, list(spec.sources), lanes, key_of(options.seed, epoch))


def window_bytes(options: LoaderOptions, stages: list[Stage]) -> dict[str, int]:
    """Each source's part of the buffer. Its first stage decides, so later ones change no order."""
    sizes: dict[str, int] = {}
    for stage in reversed(stages):
        least = SCALE // max(len(stage.weights), _LEAST_SHARE_OF)
        shares = {name: max(weight, least) for name, weight in stage.weights}
        whole = sum(shares.values())
        sizes |= {name: max(options.shuffle_bytes * share // whole, 1) for name, share in shares.items()}
    return sizes


class Mixed(Rows):
    """Row `p` is the mixture's at position `p`. One thread at a time may use it, and loads go forward."""

    def __init__(self, spec: MixSpec, options: LoaderOptions, partition: Partition, epoch: int, lanes: int) -> None:
        self._spec, self._options, self._partition, self._lanes = spec, options, partition, lanes
        self._stages, self._names = spec.stages(), list(spec.sources)
        self._blend = blend_of(spec, self._stages, options, epoch, lanes)
        self._orders = {
            self._names.index(name): SourceOrder(spec.sources[name], self._settings(name, size, epoch))
            for name, size in window_bytes(options, self._stages).items()
        }
        self.parents = [order.rows for order in self._orders.values()]
        self._end = ENDLESS if spec.stop is None else spec.stop
        own, needed = lanes_of(partition, lanes), self._blend.taken(self._end)
        self._readers = {source: SourceReader(order, own, needed[source]) for source, order in self._orders.items()}
        self._growing = {s for s, order in self._orders.items() if not all(v.complete for v in order.rows.versions())}
        self._known, self._holding_up, self._said = partition.start, min(self._orders), set[int]()
        self._type: RowType | None = None
        self.check()  # now and as each save ends, since a mixture may have no end to do it at

    def _settings(self, name: str, size: int, epoch: int) -> SourceSettings:
        options, world_size = self._options, self._partition.world_size
        key = key_of(options.seed, epoch, "source", name)
        return SourceSettings(options.shuffle, key, size, self._lanes, world_size * options.contiguous, world_size)

    def over(self, parents: Sequence[Rows]) -> Rows:
        raise TypeError("A mixture's state restores its sources.")

    def describe(self, first: int | None = None) -> str:
        return "mixture"

    def extent(self) -> Extent:
        """It reaches up to the first position whose source lacks its row."""
        end = self._end
        available = {source: self._orders[source].available() for source in self._growing}
        growing = [source for source, count in available.items() if count < math.inf]
        for source in self._growing.difference(growing):
            self._orders[source].rows.check()
        self._growing = set(growing)
        if not growing:
            return Extent(end, True)
        depths = -(
            (np.arange(self._lanes) - np.array([available[s] for s in growing], np.int64)[:, None]) // self._lanes
        )

        def lacking(position: int) -> Numbers:
            return np.flatnonzero((self._blend.taken(position)[growing] > depths).any(1))

        low, step = self._known, 1
        while low < end and not len(lacking(min(low + step, end))):
            low, step = min(low + step, end), step * 2
        while low < end and (step := step // 2):
            low += step * (low + step < end and not len(lacking(low + step)))
        if low < end:
            self._holding_up = growing[int(lacking(low + 1)[0])]
        self._known = low
        return Extent(min(low, end), low >= end)

    def waits_for(self) -> Version:
        source, options = self._holding_up, self._options
        if source not in self._said and (options.contiguous or needs_every_row(options.shuffle, 0)):
            self._said.add(source)
            notice(
                f"the order of {self._names[source]!r} needs every row, so the mixture waits for its save to finish; "
                'shuffle="live" (--shuffle-live) starts at once'
            )
        return self._orders[source].rows.waits_for()

    def layout(self) -> Layout:
        (count, is_complete), none = self.extent(), np.empty(0, np.int64)
        return Layout(np.array([count]), none, none, is_complete, lambda _: np.empty(0, PIECE))

    def row_type(self, as_of: int | None = None) -> RowType:
        if self._type is not None:
            return self._type
        is_final, row_type = all(version.complete for version in self.versions()), self._spec.row_type()
        self._type = row_type if is_final else None
        return row_type

    def fullness(self, start: int, stop: int) -> float:
        """About how much of a window this rank's rows between two positions take."""
        before, after = (self._blend.taken(position).sum(1).tolist() for position in (start, stop))
        size = sum(
            order.bytes_between(before[source], after[source], self._partition.rank)
            for source, order in self._orders.items()
            if before[source] < after[source]
        )
        return size / self._room()

    def _room(self) -> int:
        share = self._options.shuffle_bytes // 8 // self._partition.world_size
        return min(max(share, _LEAST_WINDOW_BYTES), _MOST_WINDOW_BYTES)

    def load(self, numbers: Numbers, columns: Columns, reading: Reading) -> Buffer:
        self._release_before(int(numbers.min()))
        if self._room() > WORTH_GIVING_BACK:
            give_back_memory()
        sources, places = self._blend.pick(numbers)
        buffers: list[Buffer] = []
        owners, inner = np.empty_like(numbers), np.empty_like(numbers)
        groups = {source: mine for source, mine, _ in grouped(sources)}
        self._load_sources({source: places[mine] for source, mine in groups.items()}, reading)
        for source, mine in groups.items():
            for buffer, some, at in self._readers[source].find(places[mine], reading):
                owners[mine[some]], inner[mine[some]] = len(buffers), np.arange(len(some))
                buffers.append(buffer.subset(at) or _copied(buffer, at))
        mixed = merged(buffers, owners, inner, self.row_type())
        return mixed if self._spec.source_column is None else self._with_names(mixed, sources)

    def _load_sources(self, places: dict[int, Numbers], reading: Reading) -> None:
        """Several at once, as each may need only one request."""
        due = []
        for source, some in places.items():
            self._spec.check_is_not_empty(self._names[source])
            if (last := self._readers[source].last_to_load(some)) is not None:
                due.append(functools.partial(self._readers[source].load_through, last, reading))
        threads = _SOURCES_AT_ONCE if any(map(is_remote, self.parents)) else THREADS_ON_DISK
        collections.deque(ahead(operator.call, due, threads, len(due)) if len(due) > 1 else map(operator.call, due), 0)

    def _release_before(self, position: int) -> None:
        taken = self._blend.taken(position)
        stage = bisect.bisect_right(self._stages, position, key=lambda stage: stage.first_row) - 1
        current = dict(self._stages[stage].weights)
        for source, reader in self._readers.items():
            if self._names[source] not in current:
                reader.release_all()
            reader.release_before(taken[source])

    def _with_names(self, buffer: Buffer, sources: Numbers) -> Buffer:
        field, names = pa.field(self._spec.source_column, pa.string()), pa.array(self._names, pa.string())
        named = pa.record_batch([names.take(kinds.numbers(sources))], pa.schema([field]))
        row_type = RowType(buffer.row_type.schema.append(field), buffer.row_type.facts)

        def joined(rows: pa.RecordBatch, names: pa.RecordBatch) -> pa.RecordBatch:
            return from_columns([*rows.columns, *names.columns], row_type.schema, len(rows))

        return Combined([buffer, BlockBuffer([named], np.arange(len(named)), RowType(named.schema))], row_type, joined)


def _copied(buffer: Buffer, places: Numbers) -> Buffer:
    """One draw from each source for many steps costs far less than one for each step."""
    return BlockBuffer([conform_batch(buffer.draw(places), buffer.row_type.schema)], None, buffer.row_type)
