import pickle

import grain
from array_record.python.array_record_module import ArrayRecordWriter

from tests.benchmarks.tools.base import Adapter, batch_of


class Grain(Adapter):
    def write(self, path):
        writer = ArrayRecordWriter(f"{path}/rows.array_record", "group_size:1")  # what random access calls for
        for row in self.workload.rows():
            writer.write(pickle.dumps(row))
        writer.close()

    def rows(self, path):
        # Its reading threads only contend for the GIL when the file is in the page cache.
        options = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
        return map(pickle.loads, grain.MapDataset.source(self._open(path)).to_iter_dataset(options))

    def shuffled(self, path):
        """A whole batch to a call, which costs less than `MapDataset.shuffle` and its call for each row."""
        source = self._open(path)
        for numbers in self.shuffled_numbers():
            yield batch_of(list(map(pickle.loads, source.__getitems__(numbers.tolist()))))

    def _open(self, path):
        return grain.sources.ArrayRecordDataSource(f"{path}/rows.array_record")
