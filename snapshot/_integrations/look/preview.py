"""A dataset's first rows as cells, without reading what is too large to show."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from humanize import naturalsize
from markupsafe import Markup

from snapshot._format import kinds
from snapshot._format.decode import decode_column
from snapshot._integrations.look.cells import Cells, faint
from snapshot._integrations.look.figures import ColumnFigures
from snapshot._integrations.look.sample import LARGEST_BLOCK, small_columns, with_only
from snapshot._read.dataset import Dataset, batches_of, rows_of
from snapshot._read.fetch.projection import column_of
from snapshot._read.plan.randomness import Numbers

_RUN_BYTES, _MOST_BYTES = 8 << 20, 256 << 20  # read at once, and in all


def first_rows(dataset: Dataset, count: int, columns: Mapping[str, ColumnFigures], cells: Cells) -> list[list[Markup]]:
    sizes = np.array([_size_of(dataset, row) for row in range(count)], np.int64)
    fits = sizes <= LARGEST_BLOCK
    fits &= np.cumsum(sizes * fits) <= _MOST_BYTES
    lines = [dict.fromkeys(columns, faint(f"not shown: its row has {naturalsize(size)}")) for size in sizes.tolist()]

    def fill(numbers: Numbers, names: list[str]) -> None:
        places = iter(numbers.tolist())
        for batch in batches_of(with_only(dataset.take(numbers), names)) if names and len(numbers) else ():
            for values in zip(*(_values(batch, name) for name in names), strict=True):
                lines[next(places)] |= {
                    n: cells.cell(v, columns[n].classes) for n, v in zip(names, values, strict=True)
                }

    runs = np.cumsum(sizes * fits) // _RUN_BYTES
    for run in np.unique(runs[fits]):
        fill(np.flatnonzero(fits & (runs == run)), list(columns))
    if not fits.all():
        fill(np.flatnonzero(~fits), [name for name in small_columns(dataset).names if name in columns])
    return [list(line.values()) for line in lines]


def _size_of(dataset: Dataset, row: int) -> int:
    """Its share of its block."""
    return int(rows_of(dataset[row : row + 1]).layout().blocks_of(np.zeros(1, np.int64))["size"].sum())


def _values(batch: pa.RecordBatch, name: str) -> list[object]:
    column, field = column_of(batch, name)
    if kinds.kind_of(field) == kinds.IMAGE:  # as bytes, they can be shown without Pillow too
        field = field.remove_metadata()
    return decode_column(column, field)
