import lance
import numpy as np
import pyarrow as pa

from tests.benchmarks.tools.arrow_glue import ArrowAdapter


class Lance(ArrowAdapter):
    def write(self, path):
        lance.write_dataset(pa.RecordBatchReader.from_batches(self.schema, self.record_batches()), path)

    def rows(self, path):
        return self.rows_of(lance.dataset(path).to_batches(batch_size=self.rows_in_a_read))

    def shuffled(self, path):
        dataset = lance.dataset(path)
        order = np.random.default_rng(0).permutation(dataset.count_rows())
        for start in range(0, len(order), self.batch_size):
            yield self.columns_of(dataset.take(order[start : start + self.batch_size]))
