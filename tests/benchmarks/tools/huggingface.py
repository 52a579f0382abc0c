import datasets
import pyarrow as pa
from datasets.arrow_writer import ArrowWriter

from tests.benchmarks.tools.arrow_glue import ArrowAdapter


class HuggingFace(ArrowAdapter):
    """Arrow in and out, which skips the per-row encoding and formatting of its usual calls."""

    def write(self, path):
        with ArrowWriter(path=f"{path}/rows.arrow", schema=self.schema) as writer:
            for batch in self.record_batches():
                writer.write_table(pa.Table.from_batches([batch]))
            writer.finalize()

    def rows(self, path):
        return self.rows_of(self._open(path).iter(self.rows_in_a_read))

    def shuffled(self, path):
        return map(self.columns_of, self._open(path).shuffle(seed=0, keep_in_memory=True).iter(self.batch_size))

    def _open(self, path):
        return datasets.Dataset.from_file(f"{path}/rows.arrow").with_format("arrow")


class UsualCalls(HuggingFace):
    """The same file, read as most programs do: as Python values, or in the NumPy format for arrays."""

    def rows(self, path):
        return iter(self._open(path))

    def shuffled(self, path):
        return self._open(path).shuffle(seed=0, keep_in_memory=True).iter(self.batch_size)

    def _open(self, path):
        return super()._open(path).with_format("numpy" if self.workload.is_tokens else None)
