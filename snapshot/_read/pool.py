"""Rows that are read together, to be drawn a few at a time in the order in which they were asked for."""

import ctypes
import threading

import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.columns import copy_batch
from snapshot._format.rowtype import RowType
from snapshot._order.randomness import Numbers
from snapshot._read.drawing import Draw, drawer
from snapshot._read.picking import Part, Picker, distinct

_WORTH_GIVING_BACK = 4 << 20


class Pool:
    """Making one reads its rows. `seal` must follow, which may copy them once; then any thread may `draw`."""

    def __init__(self, picker: Picker, rows: Numbers, row_type: RowType, cancel: threading.Event | None = None) -> None:
        self.row_type, self.rows = row_type, len(rows)
        self._schema = row_type.schema
        wanted, self._order = distinct(rows)
        self._is_one_of_many = len(wanted) < picker.view.rows
        self._parts = picker.read(wanted, self._schema, self._keep, cancel)
        self._draws: list[Draw] = []
        self.size = sum(part.get_total_buffer_size() for part in self._parts)

    def _keep(self, part: Part) -> pa.RecordBatch:
        # Uncopied, a mapped block would keep much more than itself in memory.
        return copy_batch(part.batch) if part.is_mapped and self._is_one_of_many else part.batch

    def seal(self) -> None:
        self._give_back_memory()
        self._draws = [
            drawer([part.column(number) for part in self._parts], self._order, may_view=kinds.kind_of(field) is None)
            for number, field in enumerate(self._schema)
        ]
        self._parts = []
        self._give_back_memory()

    def _give_back_memory(self) -> None:
        """Allocators keep what the last window freed, in places where the next one's threads do not look."""
        if self._is_one_of_many and self.size > _WORTH_GIVING_BACK:
            pa.default_memory_pool().release_unused()
            if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # only glibc has it, or needs it
                trim(ctypes.c_size_t(0))

    def draw(self, start: int, stop: int) -> pa.RecordBatch:
        """Huge values may come as views: fine for decoding, but `conform_batch` must come before any other use."""
        schema = self._schema
        if not len(schema):
            return kinds.batch_of(kinds.empty_structs(stop - start), schema)
        columns = [draw(start, stop) for draw in self._draws]
        for number, column in enumerate(columns):
            if column.type != schema.field(number).type:
                schema = schema.set(number, schema.field(number).with_type(column.type))
        return pa.RecordBatch.from_arrays(columns, schema=schema)
