import numpy as np
import pyarrow as pa
import pytest

from snapshot._format.rowtype import RowType
from snapshot._read.fetch import block_buffer
from snapshot._read.fetch.gathering import column_gatherer

ROWS = 90
VALUES = {
    "text": lambda i: "é" * (i % 4 * 70) + str(i) * (i % 3),  # some are empty, or short enough to lie in their view
    "bytes": lambda i: bytes([i]) * (i % 3 * 40_000),
    "numbers": lambda i: list(range(i, i + i % 4 * 60)),
    "fixed": lambda i: list(range(i, i + 100)),
    "none": lambda i: [],
    "record": lambda i: {"a": "x" * 200 + str(i), "b": i, "c": None if i % 2 else [i]},
}
TYPES = [
    ("text", pa.string()),
    ("text", pa.large_string()),
    ("bytes", pa.binary()),
    ("bytes", pa.large_binary()),
    ("numbers", pa.list_(pa.uint8())),
    ("numbers", pa.list_(pa.field("element", pa.int16(), nullable=False))),
    ("numbers", pa.large_list(pa.float64())),
    ("numbers", pa.list_view(pa.int64())),
    ("fixed", pa.list_(pa.float32(), 100)),
    ("none", pa.list_(pa.int8())),
    ("record", pa.struct({"a": pa.string(), "b": pa.int8(), "c": pa.list_(pa.int64())})),
]


@pytest.mark.parametrize("may_view", [False, True])
@pytest.mark.parametrize(("kind", "type_"), TYPES, ids=str)
def test_draws_from_slices_equal_picks_from_a_list(kind, type_, may_view):
    values = [VALUES[kind](i) for i in range(ROWS)]
    if type_ == pa.list_(pa.uint8()):
        values = [[item % 256 for item in value] for value in values]
    whole = pa.array(values, type_)
    order = np.random.default_rng(0).integers(ROWS, size=120)
    gather, ordered = (column_gatherer([whole[:1], whole[1:33], whole[33:]], each, may_view) for each in (None, order))
    for start, stop in [(0, 1), (1, 50), (50, 120)]:
        for drawn in (gather(order[start:stop]), ordered(slice(start, stop)), ordered(np.arange(start, stop))):
            drawn.validate(full=True)
            assert drawn.type == type_ or (may_view and drawn.type == pa.binary_view())
            assert drawn.to_pylist() == [values[i] for i in order[start:stop]]


def test_a_first_draw_may_be_overtaken_by_another_threads(monkeypatch):
    batch = pa.record_batch({"a": [1, 2, 3], "b": [4, 5, 6]})
    buffer = block_buffer.BlockBuffer([batch], None, RowType(batch.schema))

    def overtaken(*arguments):
        monkeypatch.undo()
        assert buffer.draw(np.array([0])).to_pylist() == [{"a": 1, "b": 4}]
        return column_gatherer(*arguments)

    monkeypatch.setattr(block_buffer, "column_gatherer", overtaken)
    assert buffer.draw(np.array([2])).to_pylist() == [{"a": 3, "b": 6}]
