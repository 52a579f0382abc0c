"""A first shuffled epoch from MinIO, 30 ms away, beside LitData's."""

import importlib
import os

from tests.benchmarks.checked_reads import read_shuffled
from tests.benchmarks.processes import in_fresh_process
from tests.benchmarks.run import Target, measures, median_of
from tests.benchmarks.slow_link import delayed
from tests.benchmarks.tools import TOOLS
from tests.benchmarks.venvs import python_for
from tests.benchmarks.workloads import make_workload
from tests.support import servers

DELAY = 0.03
CLIENTS = {"snapshot": ["s3fs"], "litdata": ["boto3", "obstore"]}


@measures(Target("Shuffled batches from S3, GPT-2 tokens, against LitData's first epoch", "at least", 1), runs=1)
def shuffled_tokens(run, folder):
    yield _compare(run, folder, "gpt2")


@measures(Target("Shuffled batches from S3, blobs, against LitData's first epoch", "at least", 1), runs=1)
def shuffled_blobs(run, folder):
    yield _compare(run, folder, "blobs")


def _compare(run, folder, workload):
    with servers.minio(folder / "minio") as endpoint, delayed(endpoint, DELAY) as far_endpoint:
        ours, theirs = (_rate(run, folder / tool, tool, workload, endpoint, far_endpoint) for tool in CLIENTS)
    return ours / theirs, f"{ours:,.0f} and {theirs:,.0f} rows a second"


def _rate(run, folder, tool, workload, endpoint, far_endpoint):
    import s3fs  # LitData's process imports this module too

    python, place = python_for(TOOLS[tool], run.venvs), servers.place_at(endpoint)
    in_fresh_process(write, tool, workload, run.scale, folder, python=python)
    s3fs.S3FileSystem(**place.options).put(str(folder), place.url, recursive=True)
    os.sync()
    env = servers.place_at(far_endpoint).env
    arguments = (first_epoch, tool, workload, run.scale, place.url)
    return median_of(in_fresh_process, *arguments, python=python, env=env)


def write(tool, workload, scale, path):
    os.mkdir(path)
    TOOLS[tool].adapter_for(make_workload(workload, scale)).write(path)


def first_epoch(tool, workload_name, scale, url):
    for client in CLIENTS[tool]:
        importlib.import_module(client)  # connecting is timed, but importing is not
    workload = make_workload(workload_name, scale)
    adapter = TOOLS[tool].adapter_for(workload)
    return read_shuffled(workload, lambda: adapter.shuffled(url)).rate
