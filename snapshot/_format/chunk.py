"""A chunk's index: which frames hold some blocks and columns, and what they decode to. It does no I/O."""

import bisect
import contextlib
import functools
import itertools
import struct
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa

from snapshot._format import given, kinds
from snapshot._format.batches import from_columns
from snapshot._format.codecs import Buffer, Codec
from snapshot._format.columns import copy_batch
from snapshot._format.frames import Damaged, Frame
from snapshot._format.messages import END_OF_STREAM, Messages, header_size
from snapshot._format.validation import check_block, check_schema

MAX_BLOCK_BYTES = 1 << 30
MAX_INDEX_BYTES = 64 << 20
_WORTH_PICKING = 0.75  # of a block's bytes; past this, one read of it all is quicker

BLOCK = np.dtype([(name, "<u8") for name in ("offset", "size", "raw_size", "rows", "checksum")])
GROUP_FRAME = np.dtype([(name, "<u8") for name in (*Frame._fields, "header_size")])
_TABLE = {"size": "<u4", "raw_size": "<u4", "rows": "<u4", "checksum": "<u8"}  # one whole column after another
_COUNT = struct.Struct("<Q")

Columns: TypeAlias = tuple[str, ...] | None  # None for all
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
_TOTALS = msgspec.json.Decoder(list[tuple[_Count, _Count]])
_EDGES = msgspec.json.Decoder(list[int])


class ColumnGroup(msgspec.Struct, frozen=True, array_like=True):
    """Neighbouring columns that share a frame in each block."""

    stop: _Count  # the number of the column after its last
    raw_size: _Count  # in all the blocks
    directory: Frame | None  # a GROUP_FRAME for each block, then the header that makes each one a message


class Lengths(msgspec.Struct, frozen=True, array_like=True):
    frame: Frame  # each row's length, as unsigned integers of one width
    totals: msgspec.Raw  # each block's elements, and its non-empty lists; as text they take a tenth of the room


class Tail(msgspec.Struct, frozen=True, omit_defaults=True):
    """What lies between the end of the Arrow stream and the index."""

    end: Frame | None = None  # the end-of-stream mark
    groups: list[ColumnGroup] = []
    columns: dict[str, Frame] = {}  # a copy of each small column, as one batch
    lengths: dict[str, Lengths] = {}
    ranges: dict[str, msgspec.Raw] = {}  # of a column that rises: its first value, then the last of each block

    def frames(self) -> list[Frame]:
        directories, lengths = (g.directory for g in self.groups), (each.frame for each in self.lengths.values())
        return sorted(filter(None, [self.end, *directories, *self.columns.values(), *lengths]))


class Read(NamedTuple):
    """Frames to fetch, in the order of the file, and what to make of them once checked and decompressed."""

    frames: list[Frame]
    decode: Callable[[list[pa.Buffer]], list[pa.RecordBatch]]


class ColumnSelection(NamedTuple):
    """Those of some columns that a chunk has."""

    numbers: list[int]  # ascending
    schema: pa.Schema
    groups: list[int] | None  # None where whole blocks are read
    share: float  # of a block's bytes, that is read
    tail_size: int | None  # decompressed; None unless the tail has them all


def last_frame(blocks: list[tuple[int, ...]], schema: pa.Schema, tail: Tail) -> bytes:
    """`blocks` are rows of BLOCK, after the schema's. It repeats the schema, so that one read opens the chunk."""
    table, listing = np.array(blocks, BLOCK), msgspec.json.encode(tail) if tail.end else b""
    return b"".join([END_OF_STREAM, _COUNT.pack(len(blocks)), packed_table(table), schema.serialize(), listing])


def packed_table(table: np.ndarray[Any, Any]) -> bytes:
    return b"".join(table[name].astype(dtype).tobytes() for name, dtype in _TABLE.items())


def _read_table(data: bytes) -> tuple[np.ndarray[Any, Any], int]:
    """Rows of BLOCK from a last frame, and where they end in it."""
    (count,), at = _COUNT.unpack_from(data, len(END_OF_STREAM)), len(END_OF_STREAM) + _COUNT.size
    table = np.zeros(min(count, len(data)), BLOCK)
    for name, dtype in _TABLE.items():
        table[name] = column = np.frombuffer(data, dtype, count, at)
        at += column.nbytes
    table["offset"][1:] = table["size"][:-1].cumsum()
    return table, at


@functools.lru_cache(maxsize=1024)
def _messages(schema_message: bytes) -> Messages:
    return Messages(pa.ipc.read_schema(pa.py_buffer(schema_message)))


@functools.lru_cache(maxsize=1024)
def _checked_messages(schema_message: bytes) -> Messages:
    messages = _messages(schema_message)
    check_schema(messages.schema)
    return messages


class ChunkIndex:
    """Thread-safe."""

    def __init__(self, codec: Codec, last_frame: pa.Buffer, offset: int, rows: int) -> None:
        """`last_frame` is decompressed. It began at `offset` of a chunk that the manifest gives `rows` rows."""
        data = last_frame.to_pybytes()
        try:
            table, start = _read_table(data)
            stop = start + header_size(data[start : start + 8])
            self._messages, self._listing = _checked_messages(data[start:stop]), data[stop:]
        except (struct.error, ValueError, OverflowError, OSError, pa.ArrowException) as error:
            raise Damaged(f"its index is unreadable: {error}") from error
        sizes, counts = table["size"].tolist(), table["rows"].tolist()[1:]  # for a few, NumPy is slow
        if not sizes or max(table["raw_size"].tolist()) > MAX_BLOCK_BYTES or max(sizes) > offset:
            raise Damaged(f"its index names a block past the end, or past the limit of {MAX_BLOCK_BYTES >> 20} MiB")
        end = sum(sizes)
        if not (end < offset if self._listing else end == offset) or sum(counts) != rows or not all(counts):
            raise Damaged("its index does not agree with the manifest")
        self.codec, self.schema, self.blocks, self.rows = codec, self._messages.schema, table[1:], rows
        self._table, self._tail_start, self._tail_stop = table, end, offset
        self._tail: Tail | None = None
        self._totals: dict[str, np.ndarray[Any, Any]] = {}
        self._selections: dict[Columns, ColumnSelection] = {}
        self._group_messages: dict[tuple[int, int], Messages] = {}

    @property
    def tail(self) -> Tail:
        """Parsed at first need, as reads of whole rows have none."""
        if self._tail is None:
            self._tail = self._parse_tail()
        return self._tail

    def _parse_tail(self) -> Tail:
        try:
            tail = msgspec.json.decode(self._listing or b"{}", type=Tail)
        except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
            raise Damaged(f"the index of its tail is unreadable: {error}") from error
        frames, stops = tail.frames(), [0, *(group.stop for group in tail.groups)]
        if (
            [self._tail_start, *(frame.stop for frame in frames)] != [*(f.offset for f in frames), self._tail_stop]
            or not all(frame.size >= 0 and 0 <= frame.raw_size <= MAX_BLOCK_BYTES for frame in frames)
            or stops != sorted(set(stops))
            or stops[-1] not in (0, len(self.schema))
        ):
            raise Damaged("the index of its tail does not agree with its blocks")
        return tail

    def select(self, columns: Columns) -> ColumnSelection:
        found = self._selections.get(columns)
        if found is None:
            found = self._select(columns)
            self._selections = {**(self._selections if len(self._selections) < 8 else {}), columns: found}
        return found

    def _select(self, columns: Columns) -> ColumnSelection:
        schema = self.schema
        if columns is None or kinds.kind_of(schema) == kinds.VALUE:
            return ColumnSelection([], schema, None, 1, None)
        numbers, tail = sorted(set(given.numbers_of(schema, columns))), self.tail
        picked = pa.schema(map(schema.field, numbers), metadata=schema.metadata)
        copies = [tail.columns.get(name) for name in picked.names]
        tail_size = sum(copy.raw_size for copy in copies if copy) if all(copies) else None
        if not numbers:
            return ColumnSelection(numbers, picked, [], 0, 0)
        stops = [group.stop for group in tail.groups]
        groups = sorted({bisect.bisect_right(stops, number) for number in numbers}) if stops else []
        share = sum(tail.groups[group].raw_size for group in groups) / max(int(self.blocks["raw_size"].sum()), 1)
        if groups and share <= _WORTH_PICKING and all(tail.groups[group].directory for group in groups):
            return ColumnSelection(numbers, picked, groups, share, tail_size)
        return ColumnSelection(numbers, picked, None, 1, tail_size)

    def read_schema(self) -> Read:
        """The frame that other tools go by. It gives no rows, and raises unless it says what the index does."""

        def decode(raws: list[pa.Buffer]) -> list[pa.RecordBatch]:
            with contextlib.suppress(pa.ArrowException, OSError, ValueError):
                if _messages(raws[0].to_pybytes()).schema.equals(self.schema, check_metadata=True):
                    return []
            raise Damaged("its index has another schema than its rows")

        offset, size, raw_size, _, checksum = self._table[0].item()
        return Read([Frame(offset, size, raw_size, checksum)], decode)

    def select_group(self, group: int) -> ColumnSelection:
        """All its columns, however little that saves."""
        numbers = list(range(self.tail.groups[group - 1].stop if group else 0, self.tail.groups[group].stop))
        return ColumnSelection(numbers, pa.schema(map(self.schema.field, numbers)), [group], 1, None)

    def read_blocks(self, first: int, stop: int, selection: ColumnSelection) -> Read:
        """The blocks [first, stop), whole."""
        # Other tools need the schema's frame, so damage there counts too.
        table = self._table[first + bool(first) : stop + 1].tolist()
        frames = [Frame(offset, size, raw_size, checksum) for offset, size, raw_size, _, checksum in table]
        counts = [row[3] for row in table[not first :]]

        def decode(raws: list[pa.Buffer]) -> list[pa.RecordBatch]:
            blocks = [_batch(self._messages, raw, rows) for raw, rows in zip(raws[not first :], counts, strict=True)]
            is_part = 0 < len(selection.numbers) < len(self.schema)
            return [_alone(block, selection.numbers) for block in blocks] if is_part else blocks

        return Read(frames, decode)

    def read_tail(self, selection: ColumnSelection) -> Read:
        """All the rows, as one batch."""

        def decode(raws: list[pa.Buffer]) -> list[pa.RecordBatch]:
            pieces = zip(selection.numbers, raws, strict=True)
            columns = [_batch(self._of_columns(n, n + 1), raw, self.rows).column(0) for n, raw in pieces]
            return [from_columns(columns, selection.schema, self.rows)]

        return Read([self.tail.columns[name] for name in selection.schema.names], decode)

    def directories(self, selection: ColumnSelection) -> list[Frame]:
        """What `read_groups` needs first."""
        return [frame for group in selection.groups or () if (frame := self.tail.groups[group].directory)]

    def read_groups(self, first: int, stop: int, selection: ColumnSelection, directories: Sequence[pa.Buffer]) -> Read:
        """The blocks [first, stop), with only the selected columns."""
        assert selection.groups is not None
        readers, entries = [], []
        for group, directory in zip(selection.groups, directories, strict=True):
            start, end = self.tail.groups[group - 1].stop if group else 0, self.tail.groups[group].stop
            wanted = selection.numbers[bisect.bisect_left(selection.numbers, start) :]
            readers.append((self._of_columns(start, end), [n - start for n in wanted[: end - start] if n < end]))
            entries.append(self.entries(directory, first, stop))
        by_block = [entry for block in zip(*entries, strict=True) for entry in block]

        def decode(raws: list[pa.Buffer]) -> list[pa.RecordBatch]:
            messages = (b"".join([header, raw]) for (_, header), raw in zip(by_block, raws, strict=True))
            blocks = []
            for rows in self.blocks["rows"][first:stop].tolist():
                parts = [(_batch(reader, next(messages), rows), wanted) for reader, wanted in readers]
                columns = [part.column(number) for part, wanted in parts for number in wanted]
                blocks.append(from_columns(columns, selection.schema, rows))
            return blocks

        return Read([frame for frame, _ in by_block], decode)

    def entries(self, directory: pa.Buffer, first: int, stop: int) -> list[tuple[Frame, Buffer]]:
        """Each block's frame of a group, and its header."""
        if len(directory) < len(self.blocks) * GROUP_FRAME.itemsize:
            raise Damaged("a directory in its tail is cut short")
        table, headers = np.frombuffer(directory, GROUP_FRAME, len(self.blocks)), memoryview(directory)
        at, entries = table.nbytes + int(table["header_size"][:first].sum()), []
        for offset, size, raw_size, checksum, header in table[first:stop].tolist():
            if raw_size > MAX_BLOCK_BYTES or offset + size > self._tail_start:
                raise Damaged("a directory in its tail names a frame outside its blocks")
            entries.append((Frame(offset, size, raw_size, checksum), headers[at : at + header]))
            at += header
        return entries

    def _of_columns(self, start: int, stop: int) -> Messages:
        if (start, stop) not in self._group_messages:
            schema = pa.schema(map(self.schema.field, range(start, stop)))
            self._group_messages[start, stop] = _messages(schema.serialize().to_pybytes())
        return self._group_messages[start, stop]

    def totals(self, column: str) -> np.ndarray[Any, Any]:
        """A row for each block: the elements of a column of lists, and its non-empty lists."""
        if column not in self.tail.lengths:
            return np.zeros((len(self.blocks), 2), np.int64)
        if column not in self._totals:
            try:
                pairs = _TOTALS.decode(self.tail.lengths[column].totals)
            except msgspec.MsgspecError as error:
                raise Damaged(f"its totals of {column!r} are unreadable: {error}") from error
            if len(pairs) != len(self.blocks):
                raise Damaged(f"its totals of {column!r} do not agree with its blocks")
            self._totals[column] = np.fromiter(itertools.chain.from_iterable(pairs), np.int64).reshape(-1, 2)
        return self._totals[column]

    def ranges(self, column: str) -> list[int] | None:
        """If the tail says that its integers rise: the first, and then the last of each block."""
        if column not in self.tail.ranges:
            return None
        with contextlib.suppress(msgspec.MsgspecError):
            edges = _EDGES.decode(self.tail.ranges[column])
            if len(edges) == len(self.blocks) + 1 and edges == sorted(edges):
                return edges
        raise Damaged(f"its ranges of {column!r} do not agree with its blocks")

    def lengths(self, column: str, raw: pa.Buffer) -> np.ndarray[Any, Any]:
        """From the frame that the tail names."""
        width, rest = divmod(len(raw), max(self.rows, 1))
        if rest or width not in (1, 2, 4, 8):
            raise Damaged(f"its lengths of {column!r} are not one for each row")
        lengths = np.frombuffer(raw, f"<u{width}")
        starts = (np.cumsum(self.blocks["rows"]) - self.blocks["rows"]).astype(np.int64)
        sums = [np.add.reduceat(each, starts, dtype=np.int64) for each in (lengths, lengths > 0)]
        if (np.column_stack(sums) != self.totals(column)).any():
            raise Damaged(f"its lengths of {column!r} do not add up to its totals")
        return lengths


def _alone(block: pa.RecordBatch, numbers: list[int]) -> pa.RecordBatch:
    """Some of its columns. Small ones are copied, or they would keep the others in memory."""
    picked = block.select(numbers)
    return copy_batch(picked) if 2 * picked.get_total_buffer_size() < block.get_total_buffer_size() else picked


def _batch(messages: Messages, raw: Buffer, rows: int) -> pa.RecordBatch:
    try:
        batch = messages.read(raw if isinstance(raw, pa.Buffer) else pa.py_buffer(raw))
        check_block(batch)
    except (pa.ArrowException, ValueError, OSError, EOFError, StopIteration) as error:
        raise Damaged(f"a block is not an Arrow batch: {error}") from error
    if batch.num_rows != rows:
        raise Damaged(f"a block has {batch.num_rows} rows, not {rows}")
    return batch
