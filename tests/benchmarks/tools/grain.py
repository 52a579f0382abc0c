import pickle

import grain
from array_record.python.array_record_module import ArrayRecordWriter

from tests.benchmarks.tools.base import Adapter, batch_of, groups_of


class Grain(Adapter):
    def write(self, path):
        writer = ArrayRecordWriter(f"{path}/rows.array_record", "group_size:1")  # what random access calls for
        for row in self.workload.rows():
            writer.write(pickle.dumps(row))
        writer.close()

    def rows(self, path):
        return self._iterate(self._open(path))

    def shuffled(self, path):
        return map(batch_of, groups_of(self._iterate(self._open(path).shuffle(seed=0)), self.batch_size))

    def _open(self, path):
        return grain.MapDataset.source(grain.sources.ArrayRecordDataSource(f"{path}/rows.array_record"))

    def _iterate(self, records):
        # Its reading threads only contend for the GIL when the file is in the page cache.
        return map(pickle.loads, records.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)))
