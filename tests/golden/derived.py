"""What the snapshots in `derived/` hold. They were written once, and are never rewritten.

Running this module wrote `traced/`. With `untraced` as its argument, under the second release, it wrote `untraced/`.
Both were in the folder `PLACE`, which their logs name.
"""

import json
import pathlib
import shutil
import sys

import snapshot

FOLDER = pathlib.Path(__file__).with_name("derived")
PLACE = pathlib.Path("/tmp/golden")
ROWS = [{"n": n, "label": 0} for n in range(400)]


def square(row):
    return {"square": row["n"] ** 2}


def pieces(row):
    yield from ({"of": row["n"], "piece": piece} for piece in range(row["n"] ** 3 % 401 % 4))


def write_traced():
    snapshot.save(ROWS, raw := PLACE / "raw")
    snapshot.save(snapshot.load(raw), PLACE / "squares", map=square)
    snapshot.save(snapshot.load(raw), PLACE / "pieces", map=pieces, mode="cache")
    snapshot.delete(raw, "n = 7")
    snapshot.upsert(raw, [{"n": 5, "label": 1}, {"n": 400, "label": 0}], "n")
    snapshot.save(snapshot.load(raw), PLACE / "pieces", map=pieces, mode="cache")
    for name in ("raw", "squares", "pieces"):
        snapshot.prune(PLACE / name, older_than=0)


def write_untraced():
    snapshot.save(ROWS[:40], raw := PLACE / "raw")
    snapshot.save(snapshot.load(raw), PLACE / "squares", map=square)
    loader = snapshot.load(raw).with_columns(snapshot.load(PLACE / "squares")).loader(4, shuffle=True)
    next(batches := iter(loader))
    state = loader.state_dict()
    (PLACE / "state.json").write_text(json.dumps({"state": state, "rest": [b["n"].tolist() for b in batches]}))
    for name in ("raw", "squares"):
        snapshot.clean(PLACE / name)


if __name__ == "__main__":
    name = sys.argv[1] if sys.argv[1:] else "traced"
    PLACE.mkdir()
    {"traced": write_traced, "untraced": write_untraced}[name]()
    shutil.move(PLACE, FOLDER / name)
