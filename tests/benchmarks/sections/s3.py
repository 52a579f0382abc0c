"""A first shuffled epoch from MinIO, as far away as a bucket is, beside LitData and Lance."""

import functools
import math
import os

from tests.benchmarks.checked_reads import require
from tests.benchmarks.passes import Timing, in_turns, median_passes, time_pass
from tests.benchmarks.processes import in_fresh_process
from tests.benchmarks.run import Target, measures, progress
from tests.benchmarks.slow_link import delayed
from tests.benchmarks.tools import STREAMERS
from tests.benchmarks.tools.packers import LENGTH
from tests.benchmarks.venvs import python_for
from tests.benchmarks.workloads import make_workload, make_zipf_documents
from tests.support import servers

DELAY, LONG_DELAY, CONNECTION_RATE = 0.03, 0.15, 80e6
TOKENS = 100e6
PEERS = ("litdata", "lance")
_LANCE_SECONDS = 1.5  # its rate is steady from the first batch


@measures(
    Target("Shuffled 100 KB blobs from S3 at 30 ms, against the best peer", "at least", 1.5),
    Target("The same: CPU for a GB, against that peer's", "at most", 1),
    Target("The same: time to the first batch with the defaults, against Lance's", "at most", 2),
    Target("Shuffled 100 KB blobs from S3 at 150 ms, against the best peer", "at least", 1),
    runs=1,
)
def shuffled_blobs(run, folder):
    with servers.minio(folder / "minio") as endpoint:
        urls = _upload(run, folder, endpoint, "blobs")
        near = _timings(run, urls | {"defaults": urls["snapshot"]}, endpoint, DELAY, "blobs")
        default = near.pop("defaults")
        yield _against_the_best(near)
        ours, theirs = (1000 / near[name].cpu_rate for name in ("snapshot", _best(near)))
        yield ours / theirs, f"{ours:.2f} and {theirs:.2f} s"
        yield default.first / near["lance"].first, f"{default.first:.2f} and {near['lance'].first:.2f} s"
        yield _against_the_best(_timings(run, urls, endpoint, LONG_DELAY, "blobs"))


@measures(Target("Shuffled packed tokens from S3 at 30 ms, against the best peer", "at least", 1), runs=1)
def packed_tokens(run, folder):
    with servers.minio(folder / "minio") as endpoint:
        yield _against_the_best(_timings(run, _upload(run, folder, endpoint, "tokens"), endpoint, DELAY, "tokens"))


def _best(timings):
    return max(PEERS, key=lambda name: timings[name].rate)


def _against_the_best(timings):
    rates = "; ".join(f"{STREAMERS[name].label}: {timing.rate:,.0f}" for name, timing in timings.items())
    return timings["snapshot"].rate / timings[_best(timings)].rate, f"{rates} MB a second"


def _upload(run, folder, endpoint, kind):
    import s3fs  # the peers' processes import this module too

    urls = {}
    for name in ("snapshot", *PEERS):
        place = servers.place_at(endpoint)
        in_fresh_process(write, name, kind, run.scale, folder / name, python=python_for(STREAMERS[name], run.venvs))
        s3fs.S3FileSystem(**place.options).put(str(folder / name), place.url, recursive=True)
        urls[name] = place.url
    os.sync()
    return urls


def _timings(run, urls, endpoint, delay, kind):
    calls = [(python_for(STREAMERS[name], run.venvs), first_epochs, name, kind, run.scale, urls[name]) for name in urls]
    with delayed(endpoint, delay, CONNECTION_RATE) as far, progress(f"{kind}, {delay * 1000:.0f} ms away"):
        timings = in_turns(calls, servers.place_at(far).env)
    return {name: Timing(*timing) for name, timing in zip(urls, timings, strict=True)}


def _streamer(name, kind, scale):
    workload = make_workload(kind, 2 * scale) if kind == "blobs" else make_zipf_documents(int(TOKENS * scale))
    return STREAMERS[name].adapter_for(workload)


def write(name, kind, scale, path):
    os.mkdir(path)
    _streamer(name, kind, scale).write(path)


def first_epochs(name, kind, scale, url):
    megabytes = functools.partial(_blobs if kind == "blobs" else _tokens, _streamer(name, kind, scale), url)
    limit = {"lance": _LANCE_SECONDS, "defaults": -1}.get(name, math.inf)
    return median_passes(lambda: time_pass(megabytes(), limit))[0]


def _blobs(streamer, url):
    seen = []
    for ids, values in streamer.blobs(url):
        require(values[-1] == streamer.workload.row(ids[-1])["x"], "a row differs from the one that was written")
        seen += list(ids)
        yield sum(map(len, values)) / 1e6
    require(sorted(seen) == list(range(streamer.workload.count)) != seen, "not every row came once, shuffled")


def _tokens(streamer, url):
    """Two bytes for a token, however the tool gives it."""
    seen = 0
    for ids in streamer.tokens(url):
        require(ids.shape[1] == LENGTH, "a row has the wrong length")
        seen += ids.size
        yield 2 * ids.size / 1e6
    require(abs(seen / sum(map(len, streamer.workload.values)) - 1) < 0.05, "too few or too many tokens came back")
