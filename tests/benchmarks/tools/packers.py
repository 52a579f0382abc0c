"""Ways to get shuffled batches of packed rows from a mixture. Each imports its tool, in the tool's own process.

An adapter is given a workload for each of `WEIGHTS`. `write(path)` is not timed. `batches(path, rows)` gives the ids.
"""

import importlib
import os

import numpy as np

from tests.benchmarks.tools.base import groups_of

LENGTH, EOS = 2048, 50256
WEIGHTS = (0.5, 0.3, 0.2)
# snapshot makes these at its first read, where they would be timed.
LATE_IMPORTS = ("snapshot._read.dataset", "snapshot._read.rows.packing.packed", "numpy.ma", "pyarrow.compute")


def save_documents(workload, path, **options):
    import snapshot

    snapshot.save(({"x": ids} for ids in workload.values), path, progress=False, **options)


def save_for_litdata(workload, path):
    """Uncompressed uint16."""
    from litdata.streaming import Cache, TokensLoader

    os.makedirs(path, exist_ok=True)
    cache = Cache(path, chunk_bytes="64MB", item_loader=TokensLoader())
    for number, ids in enumerate(workload.values):
        cache[number] = ids
    cache.done()
    cache.merge()


class _Packer:
    def __init__(self, workloads):
        self.workloads, self.batch_size = workloads, workloads[0].batch_size

    def write(self, path):
        for number, workload in enumerate(self.workloads):
            self.save(workload, f"{path}/{number}")


class Snapshot(_Packer):
    save = staticmethod(save_documents)

    def __init__(self, workloads):
        super().__init__(workloads)
        for module in ("snapshot._read.mixture", *LATE_IMPORTS):
            importlib.import_module(module)

    def batches(self, path, rows):
        import snapshot

        sources = {str(n): snapshot.load(f"{path}/{n}").pack(LENGTH, eos=EOS) for n in range(len(WEIGHTS))}
        mixture = snapshot.mix(sources, dict(zip(sources, WEIGHTS, strict=True)), stop=rows)
        return (batch["x"] for batch in mixture.loader(self.batch_size, shuffle=True))


class LitData(_Packer):
    save = staticmethod(save_for_litdata)

    def batches(self, path, rows):
        from litdata.streaming import CombinedStreamingDataset, StreamingDataset, TokensLoader

        folders = [f"{path}/{number}" for number in range(len(WEIGHTS))]
        sources = [StreamingDataset(folder, item_loader=TokensLoader(LENGTH), shuffle=True) for folder in folders]
        mixture = CombinedStreamingDataset(sources, weights=WEIGHTS, iterate_over_all=False)
        return map(np.stack, groups_of(mixture, self.batch_size))
