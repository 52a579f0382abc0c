"""A chunk in which only a few blocks change. The others are checked, and carried over as the bytes that they are."""

import itertools
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.chunk import ChunkIndex, ColumnGroup, Tail, last_frame
from snapshot._format.codecs import Buffer
from snapshot._format.columns import copy_batch
from snapshot._format.frames import Frame, checksum_of
from snapshot._format.messages import BLOCK_BYTES, END_OF_STREAM, Messages, has_dictionaries
from snapshot._format.narrowing import Narrowing, written_schema
from snapshot._format.rowtype import RowType, same_schema
from snapshot._format.tail import Divided, Divider, list_columns, store_directory, store_lengths, totals_of
from snapshot._format.unsharing import shares_values
from snapshot._read.fetch.blocks import REQUEST_BYTES, TAIL, BlockReader
from snapshot._read.fetch.frames import ChunkFile
from snapshot._read.plan.randomness import Numbers, running_total
from snapshot._storage.store import Upload
from snapshot._table.records import Chunk
from snapshot._write.sources.source import WholeChunk

_MOST_BYTES_CHANGED = 32 << 20
_MOST_GROWTH = 8  # of a block
_PADDING = 64

Directory = list[tuple[Frame, Any]]  # each block's frame of one group, and its header


class CarriedChunk:
    """Blocks are replaced in ascending order. Once a call gives False or None, the chunk must be encoded anew."""

    def __init__(self, reader: BlockReader, chunk: int) -> None:
        self._reader, self._chunk, self._file = reader, chunk, ChunkFile(reader.version, chunk, None)
        self._index: ChunkIndex = reader.index(chunk)
        self.starts: Numbers = running_total(self._index.blocks["rows"].astype(np.int64))
        self._old: dict[int, pa.RecordBatch] = {}
        self._new: dict[int, pa.RecordBatch] = {}  # both as they are stored
        self._divided: dict[int, Divided] = {}

    def can_replace(self, numbers: Numbers, row_type: RowType) -> bool:
        """It keeps its schema, so that must be the new version's."""
        schema, sizes = self._index.schema, self._index.blocks["raw_size"]
        return (
            self._reader.version.head.format != 1
            and 2 * len(numbers) < len(sizes)
            and sizes[numbers].sum() <= _MOST_BYTES_CHANGED
            and same_schema(written_schema(schema), row_type.schema)
            and not has_dictionaries(schema)
            and not any(map(shares_values, schema.types))
        )

    def block(self, number: int) -> pa.RecordBatch:
        if number not in self._old:
            self._old[number] = copy_batch(self._reader.fetch(self._chunk, number, number + 1)()[0])
        return self._old[number]

    def replace(self, number: int, block: pa.RecordBatch) -> bool:
        narrowing, old = Narrowing.of(self._index.schema), self.block(number)
        if narrowing.overflowing(block):
            return False
        new = self._new[number] = copy_batch(narrowing.apply(block))
        # Arrow pads a block's buffers with the bytes that followed them, so earlier blocks may hold what is replaced.
        changed = [at for at, column in enumerate(old.columns) if column.buffers() != new.column(at).buffers()]
        gaps = np.where(np.nan_to_num(_buffer_sizes(old, changed), posinf=0) > 0, 0.0, np.inf)
        while number and (gaps < _PADDING).any():
            number -= 1
            self._new.setdefault(number, self.block(number))
            gaps += (_buffer_sizes(self.block(number), changed) - 1).clip(0)  # bits may not fill their last byte
            if self._index.blocks["raw_size"][list(self._new)].sum() > _MOST_BYTES_CHANGED:
                return False
        return True

    def finish(self, row_type: RowType) -> WholeChunk | None:
        index, messages = self._index, Messages(self._index.schema)
        with self._file.blamed():
            groups = index.tail.groups
        divider = Divider(index.schema, [group.stop for group in groups])
        self._group_sizes = np.array([group.raw_size for group in groups], np.int64)
        for number, block in self._new.items():
            datas = messages.write(self._old[number]), messages.write(block)
            old, new = (
                divider.divide(each, data, messages.body_start(data))
                for each, data in zip((self._old[number], block), datas, strict=True)
            )
            if len(datas[1]) > _MOST_GROWTH * max(len(datas[0]), BLOCK_BYTES) or None in (*old.headers, *new.headers):
                return None
            self._divided[number] = new
            self._group_sizes += np.array([len(b) - len(a) for a, b in zip(old.pieces, new.pieces, strict=True)])[1:]
        return WholeChunk(row_type, index.rows, int(index.blocks["raw_size"].sum()), index.codec.suffix, self._write)

    def _write(self, upload: Upload) -> Chunk:
        index, output = self._index, _Output(upload, self._index)
        with self._file.blamed():
            directories = {
                number: index.entries(self._file.read([group.directory])[0], 0, len(index.blocks))
                for number, group in enumerate(index.tail.groups)
                if group.directory
            }
            schema = output.add(index.schema.serialize())
            table: list[tuple[int, ...]] = [(*schema[:3], 0, schema.checksum)]
            for first, stop in self._runs():
                add = self._add_replaced if first in self._new else self._add_carried
                table += add(output, range(first, stop), directories)
            lengths = self._lengths()
            tail = self._add_tail(output, directories, lengths)
        last = output.add(last_frame(table, index.schema, tail))
        raw_size, place = sum(row[2] for row in table[1:]), (last.offset, last.raw_size, f"{last.checksum:016x}")
        return Chunk(upload.name, index.rows, len(index.blocks), last.stop, raw_size, *place, totals_of(lengths))

    def _runs(self) -> Iterator[tuple[int, int]]:
        """Each replaced block alone, and the others by the request."""
        requests = np.cumsum(self._index.blocks["size"]).astype(np.int64) // REQUEST_BYTES
        cuts = {*np.flatnonzero(np.diff(requests, prepend=-1)).tolist(), *self._new, *(n + 1 for n in self._new)}
        return itertools.pairwise(sorted(cuts | {len(requests)}))

    def _add_carried(self, output: "_Output", run: range, directories: dict[int, Directory]) -> list[tuple[int, ...]]:
        rows = self._index.blocks[run.start : run.stop].tolist()
        frames = [Frame(offset, size, raw_size, checksum) for offset, size, raw_size, _, checksum in rows]
        shift = output.size - rows[0][0]
        output.add_stored([self._file.read_stored(frames)])
        for entries, number in itertools.product(directories.values(), run):
            frame, header = entries[number]
            entries[number] = Frame(frame.offset + shift, *frame[1:]), header
        return [(offset + shift, *rest) for offset, *rest in rows]

    def _add_replaced(self, output: "_Output", run: range, directories: dict[int, Directory]) -> list[tuple[int, ...]]:
        (pieces, headers), start = self._divided[run.start], output.size
        stored = self._index.codec.compress(pieces)
        offsets = output.add_stored(stored)
        for group, entries in directories.items():
            at = group + 1  # the headers come first
            frame = Frame(offsets[at], len(stored[at]), len(pieces[at]), checksum_of([stored[at]]))
            entries[run.start] = frame, headers[group]
        return [(start, output.size - start, sum(map(len, pieces)), len(self._new[run.start]), checksum_of(stored))]

    def _lengths(self) -> dict[str, np.ndarray[Any, Any]]:
        """Of the lists in each column that has any elements."""
        found: dict[str, Any] = {}
        for number, block in self._new.items():
            for name, lists in list_columns(block):
                if name not in found:
                    found[name] = self._reader.lengths(self._chunk, name)
                found[name][self.starts[number] : self.starts[number + 1]] = kinds.list_lengths(lists)
        return {name: lengths for name, lengths in found.items() if lengths.any()}

    def _add_tail(self, output: "_Output", directories: dict[int, Directory], lengths: dict[str, Any]) -> Tail:
        old = self._index.tail
        if not (old.end or lengths):
            return Tail()
        end = output.add(END_OF_STREAM)
        groups = [
            ColumnGroup(group.stop, size, store_directory(directories[number], output.add) if group.directory else None)
            for number, (group, size) in enumerate(zip(old.groups, self._group_sizes.tolist(), strict=True))
        ]
        columns = {name: output.add(copy) for name in old.columns if (copy := self._copy_of(name))}
        listed = {name: store_lengths(each, self.starts[:-1], output.add) for name, each in lengths.items()}
        ranges: dict[str, msgspec.Raw] = {
            name: edges
            for name, edges in old.ranges.items()
            if all(block.column(name).equals(self._old[number].column(name)) for number, block in self._new.items())
        }
        return Tail(end, groups, columns, listed, ranges)

    def _copy_of(self, name: str) -> pa.Buffer | None:
        """The tail's, of a small column. None if that is no longer small."""
        old = self._reader.fetch(self._chunk, TAIL, TAIL + 1, (name,))()[0]
        pieces = [
            self._new[first].column(name)
            if first in self._new
            else old.column(0)[self.starts[first] : self.starts[stop]]
            for first, stop in self._runs()
        ]
        schema = pa.schema([self._index.schema.field(name)])
        copy = Messages(schema).write(pa.RecordBatch.from_arrays([pa.concat_arrays(pieces)], schema=schema))
        return copy if len(copy) <= 2 * self._index.tail.columns[name].raw_size else None


class _Output:
    def __init__(self, upload: Upload, index: ChunkIndex) -> None:
        self._upload, self._codec, self.size = upload, index.codec, 0

    def add_stored(self, parts: list[Buffer]) -> list[int]:
        """Where each begins."""
        *offsets, self.size = itertools.accumulate([self.size, *map(len, parts)])
        self._upload.add(parts)
        return offsets

    def add(self, raw: Buffer) -> Frame:
        stored = self._codec.compress([raw])
        return Frame(self.add_stored(stored)[0], len(stored[0]), len(raw), checksum_of(stored))


def _buffer_sizes(block: pa.RecordBatch, columns: list[int]) -> np.ndarray[Any, Any]:
    """A bitmap of nulls that is left out counts as endless."""
    buffers = (buffer for number in columns for buffer in block.column(number).buffers())
    return np.array([np.inf if buffer is None else len(buffer) for buffer in buffers], float)
