"""Ways to stream shuffled batches from a bucket. Each imports its tool, in the tool's own process.

`write(path)` is not timed. `blobs(url)` gives each batch's ids and values, and `tokens(url)` its packed rows.
"""

import importlib
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tests.benchmarks.tools.base import Adapter, groups_of
from tests.benchmarks.tools.packers import LATE_IMPORTS, LENGTH, save_documents, save_for_litdata


class Streamer(Adapter):
    modules = ()

    def __init__(self, workload):
        super().__init__(workload)
        for module in self.modules:  # connecting is timed, but importing is not
            importlib.import_module(module)


class Snapshot(Streamer):
    modules = ("s3fs", "snapshot._storage.signed", *LATE_IMPORTS)
    # A real dataset is many windows, so those of one window are seldom neighbours that one request could fetch.
    options = {"shuffle_bytes": "32MiB"}  # noqa: RUF012

    def write(self, path):
        import snapshot

        if self.workload.is_tokens:
            save_documents(self.workload, path)
        else:
            snapshot.save(self.workload.rows(), path, progress=False)

    def blobs(self, url):
        import snapshot

        batches = snapshot.load(url).loader(self.batch_size, shuffle=True, **self.options)
        return ((batch["id"], batch["x"]) for batch in batches)

    def tokens(self, url):
        import snapshot

        batches = snapshot.load(url).pack(LENGTH).loader(self.batch_size, shuffle=True, **self.options)
        return (batch["x"] for batch in batches)


class SnapshotByDefault(Snapshot):
    options = {}  # noqa: RUF012


class LitData(Streamer):
    modules = ("boto3", "obstore", "tests.benchmarks.tools.litdata")

    def write(self, path):
        from tests.benchmarks.tools import litdata

        if self.workload.is_tokens:
            save_for_litdata(self.workload, path)
        else:
            litdata.LitData(self.workload).write(path)

    def _groups(self, url, item_loader=None):
        from litdata import StreamingDataset

        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as downloads:
            rows = StreamingDataset(url, downloads, item_loader, shuffle=True, max_pre_download=8)
            yield from groups_of(rows, self.batch_size)

    def blobs(self, url):
        return (([row["id"] for row in rows], [row["x"] for row in rows]) for rows in self._groups(url))

    def tokens(self, url):
        from litdata.streaming import TokensLoader

        return map(np.stack, self._groups(url, TokensLoader(LENGTH)))


class Lance(Streamer):
    """Sixteen takes at a time. Its tokens are packed beforehand, and shuffled only in runs of 256 rows."""

    modules = ("lance",)

    def write(self, path):
        import lance
        import pyarrow as pa

        if self.workload.is_tokens:
            ids = np.concatenate(self.workload.values).astype(np.uint16)
            table = pa.table({"x": pa.FixedSizeListArray.from_arrays(ids[: len(ids) - len(ids) % LENGTH], LENGTH)})
        else:
            table = pa.Table.from_pylist(list(self.workload.rows()))
        lance.write_dataset(table, path)

    def _taken(self, url, takes_of):
        import lance

        dataset = lance.dataset(url, storage_options={"allow_http": "true"})
        return ThreadPoolExecutor(16).map(dataset.take, takes_of(dataset.count_rows()))

    def blobs(self, url):
        tables = self._taken(url, lambda _: self.shuffled_numbers())
        return ((table["id"].to_pylist(), table["x"].to_pylist()) for table in tables)

    def tokens(self, url):
        def runs(count):
            starts = np.random.default_rng(0).permutation(np.arange(0, count, 256))
            return [np.arange(start, min(start + 256, count)) for start in starts]

        columns = (table["x"].combine_chunks().flatten() for table in self._taken(url, runs))
        return (np.frombuffer(ids.buffers()[1], np.uint16, len(ids)).reshape(-1, LENGTH) for ids in columns)
