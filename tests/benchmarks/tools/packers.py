"""Ways to get shuffled batches of packed rows from documents. Each imports its tool, in the tool's own process.

`write(path)` is not timed. `batches(path)` gives a tuple for each batch, which starts with the ids.
"""

import numpy as np

from tests.benchmarks.tools.base import Adapter, groups_of

LENGTH = 2048


class Snapshot(Adapter):
    def write(self, path):
        import snapshot

        snapshot.save(({"x": ids} for ids in self.workload.values), path, progress=False)

    def batches(self, path):
        import snapshot

        for batch in snapshot.load(path).pack(LENGTH).loader(self.batch_size, shuffle=True):
            yield batch["x"], batch["position_ids"], batch["segment_ids"]


class Memmap(Adapter):
    """The same three arrays from uint16 that is neither compressed nor checked, a whole batch at a time."""

    def write(self, path):
        np.concatenate(self.workload.values).astype(np.uint16).tofile(f"{path}/ids")
        np.save(f"{path}/starts.npy", np.cumsum([0, *map(len, self.workload.values[:-1])]))

    def batches(self, path):
        rows = np.asarray(np.memmap(f"{path}/ids", np.uint16, "r")).reshape(-1, LENGTH)
        starts = np.union1d(np.load(f"{path}/starts.npy"), np.arange(len(rows) + 1) * LENGTH)  # of pieces
        lengths, columns = np.diff(starts), (starts % LENGTH).astype(np.int32)
        firsts, across = np.flatnonzero(columns == 0), np.arange(LENGTH, dtype=np.int32)
        order = np.random.default_rng(0).permutation(len(rows))
        for some in np.split(order, range(self.batch_size, len(order), self.batch_size)):
            counts = firsts[some + 1] - firsts[some]
            within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
            pieces = np.repeat(firsts[some], counts) + within
            positions = across - np.repeat(columns[pieces], lengths[pieces]).reshape(-1, LENGTH)
            segments = np.repeat((within + 1).astype(np.int32), lengths[pieces]).reshape(-1, LENGTH)
            yield rows[some].astype(np.int32), positions, segments


class LitData(Adapter):
    """Uncompressed uint16, and the ids alone."""

    def write(self, path):
        from litdata.streaming import Cache, TokensLoader

        cache = Cache(path, chunk_bytes="64MB", item_loader=TokensLoader())
        for number, ids in enumerate(self.workload.values):
            cache[number] = ids.astype(np.uint16)
        cache.done()
        cache.merge()

    def batches(self, path):
        from litdata.streaming import StreamingDataset, TokensLoader

        rows = StreamingDataset(path, item_loader=TokensLoader(LENGTH), shuffle=True)
        return ((np.stack(some),) for some in groups_of(rows, self.batch_size))


class _FromMemory(Adapter):
    """These are handed the documents as arrays, and so pay nothing for reading."""

    def write(self, path):
        self.rows = [{"ids": ids} for ids in self.workload.values]


class GrainSplit(_FromMemory):
    def batches(self, path):
        import grain

        options = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
        packed = self.packed(grain.experimental, grain.MapDataset.source(self.rows).shuffle(0).to_iter_dataset(options))
        return ((batch["ids"],) for batch in packed.batch(self.batch_size))

    def packed(self, packers, documents):
        return packers.ConcatThenSplitIterDataset(documents, length_struct={"ids": LENGTH})


class GrainFirstFit(GrainSplit):
    def write(self, path):
        """It refuses a document that is longer than a row."""
        self.rows = [
            {"ids": ids[at : at + LENGTH]} for ids in self.workload.values for at in range(0, len(ids), LENGTH)
        ]

    def packed(self, packers, documents):
        return packers.FirstFitPackIterDataset(documents, length_struct={"ids": LENGTH}, num_packing_bins=128)


class Zephon(_FromMemory):
    def batches(self, path):
        from zephon import Pipeline
        from zephon.io import Dataset, InMemoryShard
        from zephon.work import StaticMixtureWorkSource

        dataset = Dataset.from_dict("documents", {0: InMemoryShard(self.rows)})
        source = StaticMixtureWorkSource([dataset], {"documents": 1.0}, chunk_size=1024, shuffle_within_shard=True)
        pipeline = Pipeline(source).pack_flat(LENGTH, algorithm="wrap", tokens_field="ids").batch(self.batch_size)
        return ((batch.to_training(tokens_field="ids", dtype=np.int32)["input_ids"],) for batch in pipeline)
