import pyarrow.parquet as pq

from tests.benchmarks.tools.arrow_glue import ArrowAdapter


class Parquet(ArrowAdapter):
    def write(self, path):
        with pq.ParquetWriter(f"{path}/rows.parquet", self.schema, compression="zstd") as writer:
            for batch in self.record_batches():
                writer.write_batch(batch)

    def rows(self, path):
        return self.rows_of(pq.ParquetFile(f"{path}/rows.parquet", memory_map=True).iter_batches(self.rows_in_a_read))
