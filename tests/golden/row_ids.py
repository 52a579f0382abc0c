"""What the snapshots in `row-ids/` hold. They were written once, by running this module, and are never rewritten."""

import pathlib
import shutil

import snapshot
from tests.golden import format_1_saves
from tests.support.upkeep import write_chunks

FOLDER = pathlib.Path(__file__).with_name("row-ids")
ROWS = [{"i": i, "ids": [i] * (i % 3)} for i in range(400)]
DELETED = [*range(1, 160, 2), 390]  # the first so many that the last is stored as an edit
CHANGED, ADDED = {"i": 200, "ids": [7]}, {"i": 400, "ids": []}


def write():
    path = FOLDER / "edited"
    write_chunks(path, [ROWS[:160], *(ROWS[start : start + 20] for start in range(160, 400, 20))])
    snapshot.delete(path, lambda row: row["i"] in DELETED[:-1])
    snapshot.delete(path, lambda row: row["i"] in DELETED[-1:])
    snapshot.tag(path, "thinned")
    snapshot.upsert(path, [ADDED, CHANGED], "i")
    snapshot.save([{"i": 401, "ids": [1]}], path, mode="append")
    snapshot.prune(path, older_than=0)

    path = shutil.copytree(format_1_saves.FOLDER / "appended", FOLDER / "upgraded")
    snapshot.save([{"id": 60, "tokens": [1] * 50}], path, mode="append")
    snapshot.clean(path)

    write_chunks(path := FOLDER / "spliced", [ROWS[:100], ROWS[100:200], ROWS[200:300], ROWS[300:301], ROWS[301:302]])
    snapshot.compact(path, chunk_bytes=2000)


if __name__ == "__main__":
    write()
