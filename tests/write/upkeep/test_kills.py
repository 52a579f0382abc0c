"""Real processes, killed in the middle of compact, upsert, delete and prune."""

import json
import signal

import psutil

import snapshot
from snapshot._storage.store import open_store
from tests.support.processes import KILLING, kill_group, output_of, running
from tests.support.rows import eventually
from tests.support.upkeep import chunks_of, files_holding, files_of, rows, stored_chunks, write_rows

KILLED_AGAIN_AND_AGAIN = """
    import json, sys
    path, options, size, stride = sys.argv[1], {"storage_options": json.loads(sys.argv[2])}, *map(int, sys.argv[3:])
    given = [{"i": i, "text": "mended", "ids": []} for i in (5, 61, 80)]
    calls = [
        lambda: compact(path, chunk_bytes=size, **options),
        lambda: upsert(path, given, "i", **options),
        lambda: delete(path, lambda row: row["i"] % 20 == 13, **options),
        lambda: prune(path, older_than=0, **options),
    ]
    print(json.dumps([kills_until_it_ends(call, stride) for call in calls]))
"""

SLOW_WORKERS = """
    import sys, time, snapshot
    from snapshot._write.rewrite import compact

    class Slow(compact.GroupSource):
        def read(self, start, stop):
            for piece in super().read(start, stop):
                time.sleep(0.1)
                yield piece

    compact.GroupSource = Slow
    snapshot.compact(sys.argv[1], workers=2, chunk_bytes=int(sys.argv[2]))
"""


def test_each_goes_on_after_kills(place):
    path, options = place.url, {"storage_options": place.options}
    write_rows(path, 0, 80, each=4, compression=None, **options)
    size = int(4.5 * chunks_of(path, **options)[0].raw_size)
    stride = 7 if place.options else 1
    kills = json.loads(output_of(KILLING + KILLED_AGAIN_AND_AGAIN, path, json.dumps(place.options), size, stride))
    assert min(kills) >= 3
    expected = [row | {"text": "mended", "ids": []} if row["i"] in (5, 61, 80) else row for row in rows(0, 81)]
    found = snapshot.load(path, **options).with_row_ids()
    assert list(found) == [row | {"row_id": row["i"]} for row in expected if row["i"] % 20 != 13]
    assert [version.mode for version in snapshot.versions(path, **options)][1:] == ["compact", "upsert", "delete"]
    assert snapshot.verify(path, **options).chunks == 5
    assert stored_chunks(path, **options) == sorted(files_of(path, **options))
    assert open_store(path, place.options).walk("incoming") == []
    assert files_holding(path, "row-00013", **options) == files_holding(path, "row-00005", **options) == []


def test_killed_workers_lose_no_append_and_their_chunks_are_used(path):
    write_rows(path, 0, 400, each=2)
    size = int(4.5 * chunks_of(path)[0].raw_size)

    def staged():
        return [file for file in stored_chunks(path) if file.startswith("streams/r") and not file.endswith(".tmp")]

    with running(SLOW_WORKERS, path, size) as command:
        eventually(lambda: len(staged()) >= 3)
        psutil.Process(command.pid).children()[0].kill()
        write_rows(path, 400, 410, each=2)
        count = len(staged())
        eventually(lambda: len(staged()) >= count + 3)
        kill_group(command)
    assert command.returncode == -signal.SIGKILL
    before = staged()
    assert snapshot.compact(path, chunk_bytes=size).chunks == 41
    assert files_of(path)[0] in before
    assert list(snapshot.load(path)) == rows(0, 410)


def test_appends_from_another_process_are_neither_refused_nor_lost(path):
    write_rows(path, 0, 20, each=1)
    appender = """
        import sys, snapshot
        for i in range(20, 60):
            snapshot.save([{"i": i, "text": f"row-{i:05d}", "ids": [i] * (i % 4)}], sys.argv[1], mode="append")
    """
    with running(appender, path) as process:
        eventually(lambda: snapshot.status(path).rows > 20)
        deleted = 0
        while process.poll() is None and deleted < 20:
            snapshot.compact(path)
            deleted += snapshot.delete(path, lambda row, unwanted=deleted: row["i"] == unwanted).deleted
            snapshot.prune(path, older_than=0)
        assert process.wait() == 0
    assert deleted and list(snapshot.load(path)) == rows(deleted, 60)
