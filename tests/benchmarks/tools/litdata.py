import tempfile

from litdata import StreamingDataset
from litdata.streaming import Cache, downloader

from tests.benchmarks.tools.base import Adapter, batch_of, groups_of, with_pickled_payload, with_unpickled_payload

# MinIO on loopback speaks plain HTTP, and LitData has no setting that passes this on to its fast S3 client.
downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True


class LitData(Adapter):
    def write(self, path):
        """`Cache` is what `optimize` writes with, less the seconds that its processes take to start."""
        cache, rows = Cache(path, chunk_bytes="64MB"), self.workload.rows()
        for number, row in enumerate(map(with_pickled_payload, rows) if self.nested else rows):
            cache[number] = row
        cache.done()
        cache.merge()

    def rows(self, path, shuffle=False):
        downloads = tempfile.mkdtemp() if "://" in path else None  # an empty one makes every epoch a first
        rows = StreamingDataset(path, cache_dir=downloads, shuffle=shuffle)
        return map(with_unpickled_payload, rows) if self.nested else rows

    def shuffled(self, path):
        return map(batch_of, groups_of(self.rows(path, shuffle=True), self.batch_size))
