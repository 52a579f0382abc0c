"""What a chunk of format 2 keeps after its Arrow stream, so that a reader can fetch less than whole rows."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.chunk import GROUP_FRAME, MAX_BLOCK_BYTES, ColumnGroup, Lengths, Tail
from snapshot._format.codecs import Buffer
from snapshot._format.frames import Frame
from snapshot._format.messages import END_OF_STREAM, Messages, compacted
from snapshot._format.ranges import RangeFinder

_WORTH_DIVIDING = 32 << 10  # a smaller chunk costs less to read whole than a second request does
_LEAST_FRAME_BYTES, _MOST_LARGE_FRAMES = 8 << 10, 128
_LEAST_SPARSE_FRAME_BYTES = 256 << 10  # nulls compress to almost nothing
_MOST_HEADER_BYTES = 16 << 10  # beyond the header of its whole block: a header repeats the group's dictionaries
_SMALL_COLUMN, _ALL_SMALL_COLUMNS = 1 / 16, 1 / 12  # of the largest column, and of them all
_BULK = 0.9
_GROWN_COLUMN = 1 / 6  # of a chunk, for a column that was small in its first rows


class Divided(NamedTuple):
    """A block's messages, cut where they are to be compressed apart."""

    pieces: list[Buffer]  # the headers, then the buffers of each group
    headers: list[bytes | None]  # each group's own, which make its buffers a message


class Divider:
    def __init__(self, schema: pa.Schema, stops: list[int], bulk: int | None = None) -> None:
        """The group `bulk` gets no header of its own."""
        self._bulk = bulk
        self._groups = [
            (columns, Messages(pa.schema(map(schema.field, columns))))
            for columns in itertools.starmap(range, itertools.pairwise([0, *stops]))
        ]

    def divide(self, block: pa.RecordBatch, data: pa.Buffer, body_start: int) -> Divided:
        """A message's body is the bodies that its groups of columns would have alone, end to end."""
        if not self._groups:
            return Divided([data], [])
        groups = [None if n == self._bulk else _alone(block, *group) for n, group in enumerate(self._groups)]
        rest = len(data) - body_start - sum(size for _, size in filter(None, groups))
        headers, sizes = zip(*(group or (None, rest) for group in groups), strict=True)
        if rest < 0 or (rest and self._bulk is None):
            return Divided([data], [None] * len(groups))
        view, edges = memoryview(data), itertools.accumulate([0, body_start, *sizes])
        return Divided([view[start:stop] for start, stop in itertools.pairwise(edges)], list(headers))


class TailWriter:
    """For one chunk. `add_rows` and `divide` are called in order, and so is `add_frames`, maybe on another thread."""

    def __init__(self, schema: pa.Schema, sizes: list[int], block_bytes: int, is_sparse: bool) -> None:
        """`sizes` are those of its columns, in the chunk's first rows."""
        self._schema, total = schema, sum(sizes)
        divides = total >= _WORTH_DIVIDING
        least = _LEAST_SPARSE_FRAME_BYTES if is_sparse else _LEAST_FRAME_BYTES
        self._stops = _group_stops([size * min(block_bytes / total, 1) for size in sizes], least) if divides else []
        # A group that is nearly all of a block is never read alone, so it needs no directory.
        shares = [sum(sizes[start:stop]) / total for start, stop in itertools.pairwise([0, *self._stops])]
        bulk = next((number for number, share in enumerate(shares) if share > _BULK), None)
        self._divider, self._ranges = Divider(schema, self._stops, bulk), RangeFinder(schema)
        self._directories: list[list[tuple[Frame, bytes | None]]] = [[] for _ in self._stops]
        self._copies: dict[int, list[pa.Array]] = {n: [] for n in (_small_columns(schema, sizes) if divides else ())}
        self._size = 0
        self._lengths: dict[str, list[np.ndarray[Any, Any]]] = {}

    def add_rows(self, batch: pa.RecordBatch, size: int) -> None:
        self._size += size
        for name, lists in list_columns(batch):
            self._lengths.setdefault(name, []).append(_in_least_room(kinds.list_lengths(lists)))
        small = compacted(batch.select(list(self._copies)))
        for (number, copies), column in zip(list(self._copies.items()), small.columns, strict=True):
            copies.append(pa.concat_arrays([column]))  # a copy, which does not keep its batch in memory
            if kinds.column_size(column) > _GROWN_COLUMN * size and _is_too_large(copies, self._size):
                del self._copies[number]

    def divide(self, block: pa.RecordBatch, data: pa.Buffer, body_start: int) -> Divided:
        self._ranges.add(block)
        return self._divider.divide(block, data, body_start)

    def add_frames(self, frames: list[Frame], headers: list[bytes | None]) -> None:
        """Those that one block's pieces became."""
        for directory, frame, header in zip(self._directories, itertools.cycle(frames[1:] or frames), headers):
            directory.append((frame, header))

    def finish(self, block_rows: list[int], store: Callable[[Any], Frame], copies: dict[str, Any]) -> Tail:
        """`store` adds a frame to the file. `copies` are `copied_columns`, in any form that it takes."""
        lengths = {name: np.concatenate(pieces) for name, pieces in self._lengths.items()}
        lengths = {name: each for name, each in lengths.items() if each.any()}
        found = self._ranges.found() if len(block_rows) > 1 else {}
        ranges = {name: msgspec.Raw(msgspec.json.encode(edges)) for name, edges in found.items()}
        if not (self._stops or self._copies or lengths or ranges):
            return Tail()
        end, starts = store(END_OF_STREAM), np.cumsum([0, *block_rows[:-1]])
        groups = [
            ColumnGroup(stop, sum(frame.raw_size for frame, _ in entries), store_directory(entries, store))
            for stop, entries in zip(self._stops, self._directories, strict=True)
        ]
        columns = {name: store(data) for name, data in copies.items()}
        listed = {name: store_lengths(each, starts, store) for name, each in lengths.items()}
        return Tail(end, groups, columns, listed, ranges)

    def totals(self) -> dict[str, tuple[int, int]]:
        return totals_of({name: np.concatenate(pieces) for name, pieces in self._lengths.items()})

    def copied_columns(self) -> Iterator[tuple[str, pa.Buffer]]:
        for number, copies in self._copies.items():
            schema = pa.schema([self._schema.field(number)])
            try:
                column = pa.concat_arrays(copies)
            except pa.ArrowException:  # some dictionaries cannot be joined
                continue
            if not _is_too_large([column], self._size):
                yield schema[0].name, Messages(schema).write(pa.RecordBatch.from_arrays([column], schema=schema))


def _alone(block: pa.RecordBatch, columns: range, messages: Messages) -> tuple[bytes | None, int]:
    """The header of these columns' own message, unless it is too long to keep; and the size of their buffers."""
    data = messages.write(block.select(columns))
    start = messages.body_start(data)
    is_short = start <= _MOST_HEADER_BYTES + 64 * len(columns) or 8 * start <= len(data)
    return data.slice(0, start).to_pybytes() if is_short else None, len(data) - start


def _group_stops(sizes: list[float], least: float) -> list[int]:
    """A column that is large in a block has a frame to itself. Empty if all would share one."""
    least = max(least, sum(sizes) / _MOST_LARGE_FRAMES / 2)
    stops, held = [], 0.0
    for number, size in enumerate(sizes):
        if number and (held >= least or size >= least):
            stops.append(number)
            held = 0
        held += size
    return [*stops, len(sizes)] if stops else []


def _small_columns(schema: pa.Schema, sizes: list[int]) -> list[int]:
    room, largest, chosen = _ALL_SMALL_COLUMNS * sum(sizes), max(sizes), []
    for number in sorted(range(len(sizes)), key=sizes.__getitem__)[:_MOST_LARGE_FRAMES]:
        room -= sizes[number]
        if room < 0 or sizes[number] > _SMALL_COLUMN * largest:
            break
        if "ordered=1" not in str(schema.field(number).type):  # joining ordered dictionaries may change their order
            chosen.append(number)
    return sorted(chosen)


def _is_too_large(copies: list[pa.Array], chunk_size: int) -> bool:
    return sum(map(kinds.column_size, copies)) > min(_GROWN_COLUMN * chunk_size, MAX_BLOCK_BYTES // 2)


def list_columns(batch: pa.RecordBatch) -> Iterator[tuple[str, pa.Array]]:
    names, columns = batch.schema.names, batch.columns
    if kinds.kind_of(batch.schema) == kinds.VALUE and kinds.is_record(root := batch.schema.field(0)):
        names, columns = root.type.names, columns[0].flatten()  # some rows are None
    for name, column in zip(names, columns, strict=True):
        storage = column.storage if isinstance(column, pa.ExtensionArray) else column
        if not isinstance(storage, pa.lib.NumericArray) and kinds.is_list(storage.type):
            yield name, storage


def _in_least_room(lengths: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return lengths.astype(np.min_scalar_type(int(lengths.max(initial=0))))


def totals_of(lengths: dict[str, np.ndarray[Any, Any]]) -> dict[str, tuple[int, int]]:
    """Each column's elements and non-empty lists, if it has any."""
    sums = {name: _sums(each, [0]) for name, each in lengths.items()}
    return {name: total for name, (total,) in sums.items() if any(total)}


def store_lengths(lengths: np.ndarray[Any, Any], starts: Any, store: Callable[[Buffer], Frame]) -> Lengths:
    """`starts` are the blocks' first rows."""
    return Lengths(store(_in_least_room(lengths).tobytes()), msgspec.Raw(msgspec.json.encode(_sums(lengths, starts))))


def _sums(lengths: np.ndarray[Any, Any], starts: Any) -> list[tuple[int, int]]:
    elements, lists = (np.add.reduceat(each, starts, dtype=np.int64).tolist() for each in (lengths, lengths > 0))
    return list(zip(elements, lists, strict=True))


def store_directory(entries: list[tuple[Frame, bytes | None]], store: Callable[[Buffer], Frame]) -> Frame | None:
    headers = [header for _, header in entries if header is not None]
    if len(headers) < len(entries):
        return None
    table = np.array([(*frame, len(header)) for (frame, _), header in zip(entries, headers, strict=True)], GROUP_FRAME)
    return store(b"".join([table.tobytes(), *headers]))
