"""Reading one column of many, beside Parquet; and whole blobs, beside checksumming them."""

import importlib
import os
import time

import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import xxhash

import snapshot
from tests.benchmarks.checked_reads import read_shuffled, require
from tests.benchmarks.processes import in_fresh_process
from tests.benchmarks.run import Target, measures, medians_in_turn, seconds_for
from tests.benchmarks.sections.s3 import DELAY
from tests.benchmarks.slow_link import delayed
from tests.benchmarks.tools import TOOLS
from tests.benchmarks.workloads import LABELS, make_workload
from tests.support import servers
from tests.support.loading import count_reads

IMAGES_SCALE, NUMERIC_ROWS, COLUMNS = 2, 200_000, 100


@measures(
    Target("A label column beside 100 KB images, from S3: bytes fetched", "at most", 1, "%"),
    Target("The same: requests for each chunk", "at most", 3, "requests"),
    Target("The same: time, against Parquet", "at most", 1),
    runs=1,
)
def labels_from_s3(run, folder):
    with servers.minio(folder / "minio") as endpoint, delayed(endpoint, DELAY) as far_endpoint:
        place, far = servers.place_at(endpoint), servers.place_at(far_endpoint)
        count = in_fresh_process(upload_images, folder / "data", place.url, run.scale * IMAGES_SCALE, env=place.env)
        status = snapshot.status(f"{place.url}/snapshot", storage_options=place.options)
        ours, theirs = medians_in_turn(
            lambda: in_fresh_process(time_our_labels, place.url, count, env=far.env),
            lambda: in_fresh_process(time_parquet_labels, place.url, count, far_endpoint, env=far.env),
        )
        reads = _reads_for(snapshot.load(f"{place.url}/snapshot", storage_options=place.options), "label")
    yield 100 * reads["bytes"] / status.bytes, f"{reads['bytes']:,} bytes of {status.bytes / 1e6:.0f} MB"
    yield reads["requests"] / status.chunks, f"{status.chunks} chunks"
    yield ours / theirs, f"{ours:.3f} s and {theirs:.3f} s, opening included"


def upload_images(path, url, scale):
    """Parquet gets as many files as there are chunks, of one row group each."""
    import s3fs

    workload = make_workload("blobs", scale)
    snapshot.save(workload.rows(), f"{path}/snapshot", progress=False)
    table, files = pa.Table.from_pylist(list(workload.rows())), snapshot.status(f"{path}/snapshot").chunks
    os.mkdir(f"{path}/parquet")
    for number, rows in enumerate(np.array_split(np.arange(len(table)), files)):
        pq.write_table(table.take(rows), f"{path}/parquet/{number:04}.parquet", compression="zstd")
    s3fs.S3FileSystem().put(path, url, recursive=True)
    os.sync()
    return workload.count


def time_our_labels(url, count):
    importlib.import_module("s3fs")
    load = snapshot.load
    return _time_labels(lambda: np.asarray(load(f"{url}/snapshot")["label"]), count)


def time_parquet_labels(url, count, endpoint):
    importlib.import_module("pyarrow.dataset")

    def read():
        store = pyarrow.fs.S3FileSystem(
            access_key=servers.KEY, secret_key=servers.SECRET, region="us-east-1", endpoint_override=endpoint
        )
        return pq.read_table(f"{url.removeprefix('s3://')}/parquet", columns=["label"], filesystem=store)["label"]

    return _time_labels(read, count)


def _time_labels(read, count):
    pa.array([0]).to_numpy()  # pyarrow imports pandas on first use
    began = time.perf_counter()
    labels = np.asarray(read())
    seconds = time.perf_counter() - began
    require(np.array_equal(labels, np.arange(count) % LABELS), "the labels are wrong")
    return seconds


def _reads_for(dataset, name):
    reads = count_reads(dataset)
    np.asarray(dataset[name])
    require(reads, "no read was noticed")
    return reads


@measures(
    Target("One of 100 numeric columns: bytes read", "at most", 5, "%"),
    Target("The same: time, against Parquet", "at most", 1.5),
    runs=1,
)
def one_of_a_hundred(run, folder):
    ours, theirs = in_fresh_process(time_one_column, folder, run.scaled(NUMERIC_ROWS, 100))
    read, size = _reads_for(snapshot.load(folder / "data"), "c42")["bytes"], snapshot.status(folder / "data").bytes
    yield 100 * read / size, f"{read / 1e6:.1f} of {size / 1e6:.0f} MB"
    yield ours / theirs, f"{ours * 1e3:.1f} and {theirs * 1e3:.1f} ms"


def time_one_column(folder, count):
    random = np.random.default_rng(0)
    table = pa.table({f"c{number}": random.normal(size=count) for number in range(COLUMNS)})
    snapshot.save(table, f"{folder}/data", progress=False)
    pq.write_table(table, f"{folder}/parquet", compression="zstd")

    def ours():
        return np.asarray(snapshot.load(f"{folder}/data")["c42"])

    def theirs():
        return pq.read_table(f"{folder}/parquet", columns=["c42"])["c42"].to_numpy()

    require(np.array_equal(ours(), theirs()), "the column is wrong")
    return medians_in_turn(lambda: seconds_for(ours), lambda: seconds_for(theirs))


@measures(Target("Shuffled batches, blobs, against reading and checksumming their bytes once", "at least", 0.5), runs=1)
def blobs_against_checksum(run, folder):
    ours, plain = in_fresh_process(rates_of_blobs, folder, run.scale)
    yield ours / plain, f"{ours / 1e3:.1f} and {plain / 1e3:.1f} thousand rows a second"


def rates_of_blobs(folder, scale):
    workload = make_workload("blobs", scale)
    ours, buffer = TOOLS["snapshot"].adapter_for(workload), memoryview(bytearray(1 << 20))
    ours.write(f"{folder}/data")
    TOOLS["plain"].adapter_for(workload).write(folder)

    def checksum():
        with open(f"{folder}/payloads", "rb", buffering=0) as file:
            while size := file.readinto(buffer):
                xxhash.xxh3_64_intdigest(buffer[:size])

    return medians_in_turn(
        lambda: read_shuffled(workload, lambda: ours.shuffled(f"{folder}/data")).rate,
        lambda: workload.count / seconds_for(checksum),
    )
