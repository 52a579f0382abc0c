"""How long a busy training loop waits for a batch where one shuffle window ends and the next begins."""

import time

import numpy as np

from tests.benchmarks.passes import median_passes
from tests.benchmarks.processes import in_fresh_process
from tests.benchmarks.run import Target, measures

ROWS, BATCH, STEP_SECONDS = 2_500_000, 4096, 0.004  # over two windows of the default size


@measures(Target("The longest wait for a batch in a busy loop, against the 99th percentile", "at most", 2), runs=1)
def edge_of_a_window(run, folder):
    in_fresh_process(write, folder / "text", run.scaled(ROWS, 8 * BATCH))
    ratio, longest, usual = in_fresh_process(waits, folder / "text", env={"OMP_NUM_THREADS": "1"})
    yield ratio, f"{longest * 1e3:.1f} and {usual * 1e3:.1f} ms"


def write(path, count):
    import pyarrow as pa

    import snapshot

    rng, ids = np.random.default_rng(0), np.arange(count)
    lines = pa.array([rng.bytes(100).hex() for _ in range(1000)])
    snapshot.save(pa.table({"id": ids, "text": lines.take(ids % len(lines))}), path, progress=False)


def waits(path):
    import torch

    import snapshot

    def train():
        """A step is Python between tiny tensor calls, as when it launches kernels."""
        batches, weights, seconds = iter(snapshot.load(path).loader(BATCH, shuffle=True)), torch.ones(8), []
        batch = next(batches)
        while True:
            stop = time.thread_time() + STEP_SECONDS
            while time.thread_time() < stop:
                weights.add(sum(range(1000)))
            del batch
            began = time.perf_counter()
            if (batch := next(batches, None)) is None:
                longest, usual = np.quantile(seconds, [1, 0.99]).tolist()
                return longest / usual, longest, usual
            seconds.append(time.perf_counter() - began)

    return median_passes(train)[0]
