"""Rows to Arrow and back, in bulk and with the types given, for the peers that speak only Arrow."""

import numpy as np
import pyarrow as pa

from tests.benchmarks.tools.base import Adapter, groups_of
from tests.benchmarks.workloads import TOKENS_IN_A_ROW

_TURN = pa.struct({"role": pa.string(), "content": pa.string(), "tokens": pa.list_(pa.int32())})
_TOKENS = pa.list_(pa.int32(), TOKENS_IN_A_ROW)
_PAYLOAD_TYPES = {
    "text": pa.string(),
    "blobs": pa.binary(),
    "nested": pa.list_(_TURN),
}


class ArrowAdapter(Adapter):
    def __init__(self, workload):
        super().__init__(workload)
        payload = _TOKENS if workload.is_tokens else _PAYLOAD_TYPES[workload.name]
        self.schema = pa.schema({"id": pa.int64(), "label": pa.int64(), "x": payload})
        self.rows_in_a_write, self.rows_in_a_read = 16 * self.batch_size, 4 * self.batch_size

    def record_batches(self):
        return map(self._record_batch, groups_of(self.workload.rows(), self.rows_in_a_write))

    def _record_batch(self, rows):
        if not self.workload.is_tokens:
            return pa.RecordBatch.from_pylist(rows, self.schema)
        tokens = pa.FixedSizeListArray.from_arrays(np.concatenate([row["x"] for row in rows]), TOKENS_IN_A_ROW)
        return pa.record_batch([[row["id"] for row in rows], [row["label"] for row in rows], tokens], self.schema)

    def columns_of(self, table):
        return {"id": table["id"].to_numpy(), "label": table["label"].to_numpy(), "x": self._payloads(table["x"])}

    def rows_of(self, tables):
        for columns in map(self.columns_of, tables):
            yield from [
                {"id": id_, "label": label, "x": x}
                for id_, label, x in zip(columns["id"].tolist(), columns["label"].tolist(), columns["x"], strict=True)
            ]

    def _payloads(self, column):
        if self.nested:
            return column.to_pylist()
        if not self.workload.is_tokens:
            return column.to_numpy(zero_copy_only=False).tolist()
        if isinstance(column, pa.ChunkedArray):
            column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        return column.flatten().to_numpy().reshape(-1, TOKENS_IN_A_ROW)
