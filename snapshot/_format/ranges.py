"""The ranges of integer columns that rise through a chunk, by which a key is found without reading the others."""

import itertools

import pyarrow as pa

from snapshot._format import kinds

_MOST_COLUMNS = 16


def rising_ends(column: pa.Array) -> tuple[int, int] | None:
    """The first and last, if they are integers of which each is above the one before."""
    if column.null_count or not isinstance(column, pa.lib.IntegerArray):
        return None
    values = kinds.as_numpy(column)
    return None if (values[1:] <= values[:-1]).any() else (values.item(0), values.item(-1))


class RangeFinder:
    """For one chunk, whose blocks it is given in order."""

    def __init__(self, schema: pa.Schema) -> None:
        integers = (number for number, type_ in enumerate(schema.types) if pa.types.is_integer(type_))
        self._schema = schema
        self._edges: dict[int, list[int]] = {number: [] for number in itertools.islice(integers, _MOST_COLUMNS)}

    def add(self, block: pa.RecordBatch) -> None:
        for number, edges in list(self._edges.items()):
            ends = rising_ends(block.column(number))
            if ends is None or (edges and ends[0] <= edges[-1]):
                del self._edges[number]
            else:
                edges += ends[bool(edges) :]

    def found(self) -> dict[str, list[int]]:
        """Each column's first value, and then the last of each block."""
        return {self._schema.field(number).name: edges for number, edges in self._edges.items()}
