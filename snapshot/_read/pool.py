"""Rows that are read together, to be drawn a few at a time in the order in which they were asked for."""

import ctypes
import threading

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.rowtype import RowType
from snapshot._order.randomness import Numbers
from snapshot._read.drawing import Draw, drawer
from snapshot._read.picking import Part, Picker, distinct, take

_PLACED_BYTES = 256  # in a row of a fixed-shape array
_WORTH_GIVING_BACK = 32 << 20


class Pool:
    """Making one reads its rows. `seal` must follow, which may copy them once; then any thread may `draw`.

    The threads that read put fixed-shape arrays straight into their places, while the block is in the cache.
    """

    def __init__(self, picker: Picker, rows: Numbers, row_type: RowType, cancel: threading.Event | None = None) -> None:
        self.row_type, self.rows = row_type, len(rows)
        self._schema = row_type.schema
        wanted, self._order = distinct(rows)
        self._placed = {
            number: _Placed(field.type, len(wanted))
            for number, field in enumerate(self._schema)
            if self._can_place(field)
        }
        self._others = [number for number in range(len(self._schema)) if number not in self._placed]
        self._repeats = len(wanted) < len(rows)
        places = np.arange(len(wanted) if self._placed else 0)
        if self._placed and not self._repeats:
            places[self._order] = places.copy()

        self._is_one_of_many = len(wanted) < picker.view.rows

        def keep(part: Part) -> list[pa.Array]:
            columns = part.batch.columns
            for number, placed in self._placed.items():
                placed.put(places[part.before : part.before + part.batch.num_rows], columns[number])
            others = [columns[number] for number in self._others]
            if self._placed or (part.is_mapped and self._is_one_of_many):
                # Uncopied, they would keep much more than themselves in memory.
                return [pa.concat_arrays([column], pa.system_memory_pool()) for column in others]
            return others

        self._parts = picker.read(wanted, self._schema, keep, cancel)
        self._draws: dict[int, Draw] = {}
        self._joined: pa.RecordBatch | None = None
        self.size = sum(placed.values.nbytes for placed in self._placed.values())
        self.size += sum(column.get_total_buffer_size() for part in self._parts for column in part)

    def _can_place(self, field: pa.Field) -> bool:
        if kinds.kind_of(field) != kinds.ARRAY or not pa.types.is_fixed_size_list(field.type):
            return False
        path = () if kinds.kind_of(self._schema) == kinds.VALUE else (field.name,)
        bits = field.type.value_type.bit_width
        return bits >= 8 and field.type.list_size * bits // 8 >= _PLACED_BYTES and not self.row_type.has_nulls(path)

    def seal(self) -> None:
        self._give_back_memory()
        self._join()
        self._give_back_memory()

    def _give_back_memory(self) -> None:
        """Allocators keep what the last window freed, in places where the next one's threads do not look."""
        if self._is_one_of_many and self.size > _WORTH_GIVING_BACK:
            pa.default_memory_pool().release_unused()
            if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # only glibc has it, or needs it
                trim(ctypes.c_size_t(0))

    def _join(self) -> None:
        joined = {}
        for number, arrays in zip(self._others, zip(*self._parts, strict=True), strict=True):
            source = drawer(pa.chunked_array(arrays), may_view=kinds.kind_of(self._schema.field(number)) is None)
            if isinstance(source, pa.Array):
                joined[str(number)] = source
            else:
                self._draws[number] = source
        self._joined, self._parts = pa.record_batch(joined) if joined else None, []

    @property
    def copies_freely(self) -> bool:
        """Whether a draw is one copy that gives up the GIL, and so is worth a thread."""
        return not self._draws and not self._placed

    def draw(self, start: int, stop: int) -> pa.RecordBatch:
        """Huge values may come as views: fine for decoding, but `conform_batch` must come before any other use."""
        rows, schema = self._order[start:stop], self._schema
        if not len(schema):
            return kinds.batch_of(kinds.empty_structs(len(rows)), schema)
        columns = {number: draw(rows) for number, draw in self._draws.items()}
        for number, column in columns.items():
            if column.type != schema.field(number).type:
                schema = schema.set(number, schema.field(number).with_type(column.type))
        for number, placed in self._placed.items():
            columns[number] = placed.get(rows if self._repeats else slice(start, stop))
        if self._joined is not None:
            columns.update(zip(map(int, self._joined.schema.names), take(self._joined, rows).columns, strict=True))
        return pa.RecordBatch.from_arrays([columns[number] for number in range(len(schema))], schema=schema)


class _Placed:
    """A column of fixed-size lists of numbers without nulls, as one array of bytes with a row for each."""

    def __init__(self, type_: pa.DataType, rows: int) -> None:
        self._type, self._item_bytes = type_, type_.value_type.byte_width
        self.values = np.empty((rows, type_.list_size * self._item_bytes), np.uint8)

    def put(self, places: Numbers, column: pa.Array) -> None:
        items, width = column.values, self.values.shape[1]
        skipped = items.offset * self._item_bytes + column.offset * width
        self.values[places] = np.ndarray((len(places), width), np.uint8, items.buffers()[1], skipped)

    def get(self, rows: Numbers | slice) -> pa.Array:
        values = self.values[rows]
        count = values.size // self._item_bytes
        items = pa.Array.from_buffers(self._type.value_type, count, [None, pa.py_buffer(values)])
        return pa.Array.from_buffers(self._type, len(values), [None], children=[items])
