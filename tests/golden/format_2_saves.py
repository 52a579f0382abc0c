"""What the saves in `format-2-saves/` hold. The second release wrote them, by running this module."""

import itertools
import json
import pathlib
import shutil
import subprocess
import sys

import snapshot
from tests.golden.format_1_saves import ITEMS, ROWS, start_save, write_unfinished

FOLDER = pathlib.Path(__file__).with_name("format-2-saves")
SKIPPED, DELETED = 7, (3, 41)
KILLED_DELETE = """
import os, re, sys, snapshot
is_the_swap = re.compile("manifest/[0-9a-f]+/000000/").search
sys.addaudithook(lambda event, paths: event == "os.link" and is_the_swap(paths[1]) and os.kill(os.getpid(), 9))
snapshot.delete(sys.argv[1], lambda row: row["id"] in (3, 41))
"""


def without(*ids):
    return [row for row in ROWS if row["id"] not in ids]


def size_of(row):
    return {"size": len(row["tokens"])}


def write_saves():
    write_unfinished(FOLDER)
    assert start_save(FOLDER / "finished").wait() == 0
    assert start_save(FOLDER / "skipped", {"max_errors": 1}, GOLDEN_FAIL_AT=str(SKIPPED)).wait() == 0
    for start in range(0, ITEMS, 20):
        snapshot.save(ROWS[start : start + 20], FOLDER / "appended", mode="append")
    snapshot.clean(FOLDER / "appended")


def write_rewrites():
    for name in ("deleted", "compacted", "killed-delete"):
        shutil.copytree(FOLDER / "appended", FOLDER / name)
    for id_ in DELETED:
        snapshot.delete(FOLDER / "deleted", lambda row, id_=id_: row["id"] == id_)
    snapshot.compact(FOLDER / "deleted")
    snapshot.save([ROWS[DELETED[0]]], FOLDER / "deleted", mode="append")
    snapshot.clean(FOLDER / "deleted")
    snapshot.tag(FOLDER / "compacted", "first", 1)
    snapshot.compact(FOLDER / "compacted")
    snapshot.prune(FOLDER / "compacted", older_than=0)
    assert subprocess.run([sys.executable, "-c", KILLED_DELETE, FOLDER / "killed-delete"], check=False).returncode == -9
    shutil.copytree(FOLDER.with_name("format-1-saves") / "appended", FOLDER / "format-1-deleted")
    snapshot.delete(FOLDER / "format-1-deleted", lambda row: row["id"] in DELETED)
    snapshot.clean(FOLDER / "format-1-deleted")


def write_derived():
    """From the fourth version of "deleted", which lacks one row."""
    snapshot.save(snapshot.load(FOLDER / "deleted", version=4), FOLDER / "derived", map=size_of, mode="cache")
    snapshot.clean(FOLDER / "derived")


def loader(path, version=None):
    return snapshot.load(path, version=version).loader(4, shuffle=True, seed=1, shuffle_bytes=600)


def write_states():
    states = {}
    for version in (3, 5, 7):
        begun, resumed = loader(FOLDER / "deleted", version), loader(FOLDER / "deleted", version)
        list(itertools.islice(begun, 2))
        resumed.load_state_dict(state := begun.state_dict())
        states[version] = {"state": state, "rest": [batch["id"].tolist() for batch in resumed]}
    (FOLDER / "states.json").write_text(json.dumps(states) + "\n")


if __name__ == "__main__":
    write_saves()
    write_rewrites()
    write_derived()
    write_states()
