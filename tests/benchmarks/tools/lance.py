import lance
import pyarrow as pa

from tests.benchmarks.tools.arrow_glue import ArrowAdapter


class Lance(ArrowAdapter):
    def write(self, path):
        lance.write_dataset(pa.RecordBatchReader.from_batches(self.schema, self.record_batches()), path)

    def rows(self, path):
        return self.rows_of(lance.dataset(path).to_batches(batch_size=self.rows_in_a_read))

    def shuffled(self, path):
        dataset = lance.dataset(path)
        return map(self.columns_of, map(dataset.take, self.shuffled_numbers()))
