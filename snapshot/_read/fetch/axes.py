"""Finding out which axes of a column's arrays vary, for `pad_lengths`."""

import contextlib
import dataclasses
from collections.abc import Sequence

import numpy as np

from snapshot._read.fetch.formats import Formatter
from snapshot._read.fetch.readable import Readable
from snapshot._read.fetch.reading import read_rows
from snapshot.errors import SnapshotError

_ROWS, _SOURCES = 8, 4


def show_axes(formatter: Formatter, sources: Sequence[Readable]) -> None:
    """Pads a few rows from all over the data. A batch may not show it: its rows may be of one length, or only one."""
    if not formatter.pad or None not in formatter.pad.lengths.values() or formatter.pad.seen:
        return
    formatter = dataclasses.replace(formatter, batch_size=_ROWS, finish=None, masks=False)
    for rows in sources[:_SOURCES]:
        if count := rows.extent()[0]:
            with contextlib.suppress(SnapshotError):  # if those rows come, it is raised then
                formatter.items(read_rows(rows, np.linspace(0, count - 1, _ROWS).astype(np.int64)), rows.row_type())
