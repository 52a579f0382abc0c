"""One pass over some columns, for a view that must look at rows before it knows its own."""

import contextlib
from collections.abc import Iterator

import pyarrow as pa

from snapshot._bars import is_watched, new_bar
from snapshot._format.kinds import size_of
from snapshot._format.rowtype import same_schema
from snapshot._read.fetch.reading import read_in_order
from snapshot._read.rows.rows import Rows

_RUN_BYTES = 4 << 20
_BAR_AFTER = 2.0


def scan_runs(rows: Rows, start: int, stop: int, purpose: str) -> Iterator[list[pa.RecordBatch]]:
    """Known rows, as runs of batches of one schema. A terminal gets a bar if it takes long."""
    run: list[pa.RecordBatch] = []
    size = 0
    bar = new_bar(
        desc=purpose, total=stop - start, unit=" rows", delay=_BAR_AFTER, leave=False, disable=not is_watched()
    )
    with bar, contextlib.closing(read_in_order(rows, start, stop)) as batches:
        for batch in batches:
            if run and (size >= _RUN_BYTES or not same_schema(batch.schema, run[0].schema)):
                yield run
                run, size = [], 0
            run.append(batch)
            size += size_of(batch) + batch.num_rows
            bar.update(batch.num_rows)
        if run:
            yield run
