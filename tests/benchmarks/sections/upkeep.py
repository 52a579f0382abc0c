"""What a delete rewrites, and what is left of a long history."""

import statistics

import pyarrow.compute as pc

import snapshot
from tests.benchmarks.checked_reads import require
from tests.benchmarks.run import Target, bytes_under, measures, seconds_for, syncing_only_at_the_end
from tests.support.upkeep import files_of, rows, stored_chunks, write_chunks, write_rows

CHUNKS, ROWS_IN_A_CHUNK = 100, 1000
MANY_CHUNKS = 10_000
APPENDS, LOADS = 500, 51


@measures(Target("Chunks rewritten to delete one row of 100 chunks", "at most", 1, "chunks"), runs=1)
def one_deleted_row(run, folder):
    path, each = folder / "data", run.scaled(ROWS_IN_A_CHUNK, 2)
    count, unwanted = CHUNKS * each, CHUNKS * each // 2
    with syncing_only_at_the_end():
        write_rows(path, 0, count, each)
    before = stored_chunks(path)
    require(len(before) == CHUNKS, "a flush did not make one chunk")
    seconds = seconds_for(snapshot.delete, path, pc.field("i") == unwanted)
    require(list(snapshot.load(path)) == rows(0, unwanted) + rows(unwanted + 1, count), "the wrong rows are left")
    yield len(stored_chunks(path)) - CHUNKS, f"{seconds * 1e3:.0f} ms for {count:,} rows"


@measures(Target("Manifest written to delete one row of 10,000 chunks", "under", 10, "KB"), runs=1)
def manifest_of_a_delete(run, folder):
    path, chunks = folder / "data", run.scaled(MANY_CHUNKS, 20)
    with syncing_only_at_the_end():
        write_rows(path, 0, 2 * chunks, each=2)
    before = bytes_under(path / "manifest")
    done = snapshot.delete(path, pc.field("i") == chunks)
    require((done.chunks, done.deleted) == (chunks, 1), "it did not delete one row of so many chunks")
    yield (bytes_under(path / "manifest") - before) / 1e3, "with its staging and its row ids"


@measures(Target("Loading 500 one-row appends, compacted and pruned, against a fresh save", "at most", 2), runs=1)
def compacted_against_fresh(run, folder):
    appended, fresh, data = folder / "appended", folder / "fresh", rows(0, run.scaled(APPENDS, 2))
    with syncing_only_at_the_end():
        for row in data:
            write_chunks(appended, [[row]])
    snapshot.compact(appended)
    snapshot.prune(appended, older_than=0)
    snapshot.save(data, fresh)
    require(stored_chunks(appended) == files_of(appended)[:1], "more than one chunk is left")

    def read(path):
        return list(snapshot.load(path))

    require(read(appended) == read(fresh) == data, "the rows are wrong")
    rounds = [[seconds_for(read, path) for path in (appended, fresh)] for _ in range(LOADS)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    yield ours / theirs, f"{ours * 1e3:.1f} ms against {theirs * 1e3:.1f} ms"
