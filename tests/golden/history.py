"""What the snapshot in `history/` holds. It was written once, by running this module, and is never rewritten."""

import pathlib

import snapshot

FOLDER = pathlib.Path(__file__).with_name("history")
ROWS = [{"i": i, "ids": [i] * (i % 3)} for i in range(9)]
KEPT = [row for row in ROWS if row["i"] != 4]


def parse(text):
    return ROWS[int(text)]


def write():
    snapshot.save(["0", "1", "not a number", "2"], FOLDER, map=parse, max_errors=1)
    snapshot.tag(FOLDER, "first")
    snapshot.save(ROWS[3:6], FOLDER, mode="append")
    snapshot.compact(FOLDER)
    snapshot.tag(FOLDER, "compacted")
    snapshot.delete(FOLDER, lambda row: row["i"] == 4)
    snapshot.save(ROWS[6:], FOLDER, mode="append")
    snapshot.prune(FOLDER, older_than=0)


if __name__ == "__main__":
    write()
