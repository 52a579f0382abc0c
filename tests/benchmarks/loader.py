"""The loader's costs, each beside its limit: `python -m tests.benchmarks.loader`. It exits 1 if one is over."""

import json
import pathlib
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
import pyarrow as pa

import snapshot
from tests.support import servers
from tests.support.loading import count_reads

MIB = 1 << 20
DATA_BYTES, SHUFFLE_BYTES = 512 * MIB, 128 * MIB
BATCH = 32


def tokens(chance, rows):
    return chance.integers(0, 50_000, (rows, 1024), np.int32)


def text(chance, rows):
    return pa.array(chance.integers(97, 113, (rows, 200), np.uint8).view("S200").ravel()).cast(pa.string())


def blobs(chance, rows):
    return [chance.bytes(100_000) for _ in range(rows)]


def nested(chance, rows):
    turns = pa.StructArray.from_arrays([text(chance, 4 * rows)], ["content"])
    return pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * 4, turns)


ROW_BYTES = {tokens: 4096, text: 212, blobs: 100_000, nested: 828}


def write(path, column, size, **options):
    chance, rows = np.random.default_rng(0), 16 * MIB // ROW_BYTES[column]
    with snapshot.Writer(path, flush_interval=600, **options) as writer:
        for part in range(size // (16 * MIB)):
            writer.write_batch({"id": np.arange(rows) + part * rows, "x": column(chance, rows)})


def fetched_by_64_ranks(path):
    fetched = 0
    for rank in range(64):
        dataset = snapshot.load(path)
        reads = count_reads(dataset)
        for _ in dataset.loader(BATCH, shuffle=True, rank=rank, world_size=64):
            pass
        fetched += reads["bytes"]
    return fetched / snapshot.status(path).bytes


def resume_over_start(path):
    def first_batch(state):
        began = time.perf_counter()
        loader = snapshot.load(path).loader(BATCH, shuffle=True, shuffle_bytes=SHUFFLE_BYTES)
        loader.load_state_dict(state)
        batches = iter(loader)
        next(batches)
        return time.perf_counter() - began

    loader = snapshot.load(path).loader(BATCH, shuffle=True, shuffle_bytes=SHUFFLE_BYTES)
    start = loader.state_dict()
    loader.skip(len(loader) * 9 // 10 * BATCH)
    return statistics.median(first_batch(loader.state_dict()) / first_batch(start) for _ in range(5))


def second_epoch_over_first(folder):
    (folder / "minio").mkdir()
    with servers.minio(folder / "minio") if shutil.which("minio") else servers.moto() as endpoint:
        place = servers.place_at(endpoint)
        write(place.url, tokens, 32 * MIB, storage_options=place.options)
        dataset = snapshot.load(place.url, cache=folder / "cache", storage_options=place.options)
        reads, loader, totals = count_reads(dataset), dataset.loader(BATCH, shuffle=True), []
        for _ in range(2):
            for _ in loader:
                pass
            totals.append(reads["bytes"])
    return (totals[1] - totals[0]) / totals[0]


def peak_bytes():
    """Of this process alone: on Linux, getrusage also counts what its parent held when it started it."""
    if sys.platform == "linux":
        return int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def print_peaks(path, world_size):
    loader = snapshot.load(path).loader(BATCH, shuffle=True, shuffle_bytes=SHUFFLE_BYTES, rank=0, world_size=world_size)
    peaks = []
    for _ in range(4):
        for _ in loader:
            pass
        peaks.append(peak_bytes())
    print(json.dumps(peaks))


def memory(path, name, world_size):
    command = [sys.executable, "-m", "tests.benchmarks.loader", str(path), str(world_size)]
    peaks = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    allowed = 2.5 * SHUFFLE_BYTES / world_size + 200e6
    yield f"{name}, 1 rank of {world_size}: peak memory / (2.5 shares + 200 MB)", peaks[-1] / allowed, 1
    yield f"{name}, 1 rank of {world_size}: peak memory by epoch 4 / by epoch 2", peaks[-1] / peaks[1], 1.1


def measures(folder):
    yield "Bytes fetched in a second epoch with the cache / in the first", second_epoch_over_first(folder), 0
    for column in ROW_BYTES:
        path, name = folder / "snapshot", column.__name__
        write(path, column, DATA_BYTES)
        if column is tokens:
            yield f"{name}: bytes that 64 ranks fetch / the snapshot's", fetched_by_64_ranks(path), 1.25
            yield f"{name}: time to the first batch at 90% / at the start", resume_over_start(path), 1.5
            yield from memory(path, name, 8)
        yield from memory(path, name, 1)
        shutil.rmtree(path)


def main():
    print(f"{'':70}{'ratio':>7}{'limit':>7}")
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        for what, ratio, limit in measures(pathlib.Path(folder)):
            print(f"{what:70}{ratio:7.2f}{limit:7.2f}{'  over' * (ratio > limit)}", flush=True)
            missed |= ratio > limit
    return int(missed)


if __name__ == "__main__":
    sys.exit(print_peaks(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main())
