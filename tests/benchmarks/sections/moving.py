"""`copy` between a disk and S3, beside fsspec's own parallel copy, which checks and syncs nothing."""

import itertools
import shutil

import snapshot
from tests.benchmarks.checked_reads import require
from tests.benchmarks.processes import in_fresh_process
from tests.benchmarks.run import Target, bytes_under, measures, medians_in_turn, seconds_for, syncing_only_at_the_end
from tests.benchmarks.workloads import make_workload
from tests.support import servers

BLOBS_SCALE = 4


@measures(
    Target("`copy` from a disk to S3, against the rate of fsspec's `put`", "at least", 0.8),
    Target("`copy` from S3 to a disk, against the rate of fsspec's `get`", "at least", 0.8),
    runs=1,
)
def copy_against_fsspec(run, folder):
    source, numbers = folder / "data", itertools.count()
    with syncing_only_at_the_end():
        snapshot.save(make_workload("blobs", run.scale * BLOBS_SCALE).rows(), source, progress=False)
    megabytes = bytes_under(source) / 1e6
    with servers.minio(folder / "minio") as endpoint:
        place = servers.place_at(endpoint)

        def up(tool):
            return in_fresh_process(time_copy, tool, source, f"{place.url}/{next(numbers)}", env=place.env)

        def down(tool):
            shutil.rmtree(folder / "back", ignore_errors=True)
            return in_fresh_process(time_copy, tool, f"{place.url}/0", folder / "back", env=place.env)

        for way in (up, down):
            ours, theirs = medians_in_turn(lambda way=way: way("snapshot"), lambda way=way: way("fsspec"))
            yield theirs / ours, f"{megabytes / ours:.0f} MB/s against {megabytes / theirs:.0f}, of {megabytes:.0f} MB"


def time_copy(tool, source, destination):
    import s3fs

    filesystem, copy = s3fs.S3FileSystem(), snapshot.copy
    if tool == "snapshot":
        seconds = seconds_for(copy, source, destination, progress=False)
    else:
        seconds = seconds_for(
            filesystem.get if "://" in source else filesystem.put, source, destination, recursive=True
        )
    require(len(snapshot.load(destination)) == len(snapshot.load(source)), "the copy has other rows")
    return seconds
