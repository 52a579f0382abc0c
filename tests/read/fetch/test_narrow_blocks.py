import numpy as np
import pyarrow as pa

from snapshot._format.narrowing import Narrower
from snapshot._format.rowtype import RowType
from snapshot._read.fetch.block_buffer import BlockBuffer


def test_blocks_of_unlike_integer_types_stay_narrow_and_are_drawn_as_written():
    counts_and_values = [(1, 5), (9000, 300), (2000, 7), (2000, -1), (1, 2**40)]
    written = [pa.record_batch({"n": np.full(count, value)}) for count, value in counts_and_values]
    parts = [Narrower().choose([batch], batch.nbytes).apply(batch) for batch in written]
    assert [str(part.schema[0].type) for part in parts] == ["int64", "uint16", "uint8", "int8", "int64"]
    whole = pa.concat_batches(written)
    order = np.random.default_rng(0).permutation(len(whole))
    buffer = BlockBuffer(parts, order, RowType.of(whole))
    buffer.seal()
    assert buffer.size < whole.nbytes / 4
    assert buffer.draw(np.arange(len(whole))).equals(whole.take(order), check_metadata=True)
