from snapshot import load, save
from tests.benchmarks.tools.base import Adapter


class Snapshot(Adapter):
    compression = "auto"

    def write(self, path):
        save(self.workload.rows(), path, compression=self.compression, progress=False)

    def rows(self, path):
        return load(path)

    def shuffled(self, path):
        return load(path).loader(self.batch_size, shuffle=True)


class Uncompressed(Snapshot):
    compression = None
