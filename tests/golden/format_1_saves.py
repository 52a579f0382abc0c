"""What the saves in `format-1-saves/` hold. The first release wrote them, by running this module."""

import contextlib
import itertools
import json
import os
import pathlib
import subprocess
import sys
import time

import snapshot

FOLDER = pathlib.Path(__file__).with_name("format-1-saves")
ITEMS, STOP_AT = 60, 30
ROWS = [{"id": i, "tokens": list(range(i % 7))} for i in range(ITEMS)]
MAP = """
import os, time

def to_row(i):
    if str(i) == os.environ.get("GOLDEN_FAIL_AT"):
        raise ValueError("a bad item")
    if str(i) == os.environ.get("GOLDEN_STALL_AT"):
        time.sleep(600)
    return {"id": i, "tokens": list(range(i % 7))}
"""
SAVE = """
import json, sys, snapshot
snapshot.save(range(60), sys.argv[1], map=to_row, mode="resume", flush_interval=0.1, **json.loads(sys.argv[2]))
"""

# The settings of each loader whose state is kept, on the snapshot "appended".
VIEWS = {
    "all": lambda ds: ds,
    "slice": lambda ds: ds[7:51],
    "open slice": lambda ds: ds[10:],
    "stride": lambda ds: ds[::-3],
    "take": lambda ds: ds.take([5, 59, 5, 30, 2, 41, 17, 8, 23, 44, 9, 1, 50]),
}
LOADERS = [
    {"batch_size": None},
    {"batch_size": 4},
    {"batch_size": 2, "rank": 1, "world_size": 2, "remainder": "drop"},
    {"batch_size": None, "shuffle": True, "seed": 3},
    {"batch_size": 2, "shuffle": True, "shuffle_bytes": 600, "rank": 0, "world_size": 2},
    {"batch_size": 4, "shuffle": "live", "shuffle_bytes": 600},
]


def start_save(path, options=None, **env):
    return subprocess.Popen([sys.executable, "-c", MAP + SAVE, path, json.dumps(options or {})], env=os.environ | env)


def ids(batches):
    return [batch["id"] if isinstance(batch["id"], int) else [int(i) for i in batch["id"]] for batch in batches]


def write_unfinished(folder):
    assert start_save(folder / "failed", GOLDEN_FAIL_AT=str(STOP_AT)).wait() != 0
    killed = start_save(folder / "killed", GOLDEN_STALL_AT=str(STOP_AT))
    while not (folder / "killed" / "streams").exists() or snapshot.status(folder / "killed").rows < STOP_AT:
        time.sleep(0.5)
    killed.kill()
    for start in (0, 15):
        with snapshot.Writer(folder / "pushed", mode="append", finish=False) as writer:
            for row in ROWS[start : start + 15]:
                writer.write(row)


def write_saves():
    write_unfinished(FOLDER)
    assert start_save(FOLDER / "finished").wait() == 0
    for start in range(0, ITEMS, 20):
        snapshot.save(iter(ROWS[start : start + 20]), FOLDER / "appended", mode="append", chunk_bytes=500)
    snapshot.clean(FOLDER / "appended")


def write_queue():
    """Two passes of two producers each, with five rows of the first read."""
    with snapshot.Queue(FOLDER / "queue", producers=2) as queue:
        for start in range(0, 40, 10):
            for row in ROWS[start : start + 10]:
                queue.put(row)
            queue.end()
        with contextlib.closing(iter(queue)) as rows:
            assert list(itertools.islice(rows, 5)) == ROWS[:5]


def write_group():
    with snapshot.load(FOLDER / "appended")[7:51].shared("team", batch_size=4, shuffle=True, seed=2) as batches:
        taken = ids(itertools.islice(batches, 3))
        return {"taken": taken, "state": batches.state_dict()}


def loader_states():
    for (view, pick), settings, epoch in itertools.product(VIEWS.items(), LOADERS, (0, 1)):
        for steps in (2, 1000):
            loader = pick(snapshot.load(FOLDER / "appended")).loader(**settings)
            loader.set_epoch(epoch)
            seen = ids(itertools.islice(loader, min(steps, len(loader))))
            resumed = pick(snapshot.load(FOLDER / "appended")).loader(**settings)
            resumed.load_state_dict(state := loader.state_dict())
            yield {
                "view": view,
                "settings": settings,
                "epoch": epoch,
                "seen": seen,
                "state": state,
                "rest": ids(resumed),
            }


def other_states():
    import torch
    from torchdata.stateful_dataloader import StatefulDataLoader

    def after_two(make):
        loader, resumed = make(), make()
        list(itertools.islice(loader, 2))
        resumed.load_state_dict(state := loader.state_dict())
        return {"state": state, "rest": ids(resumed)}

    def stateful():
        loader = snapshot.load(FOLDER / "appended").loader(4, shuffle=True)
        return StatefulDataLoader(snapshot.torch.IterableDataset(loader), batch_size=None)

    torch.manual_seed(0)
    return {
        "partial": after_two(lambda: snapshot.load(FOLDER / "pushed", partial=True).loader(4, shuffle=True)),
        "version": after_two(lambda: snapshot.load(FOLDER / "appended", version=2).loader(4, shuffle=True)),
        "torch": after_two(lambda: snapshot.torch.DataLoader(snapshot.load(FOLDER / "appended"), 4, shuffle=True)),
        "stateful": after_two(stateful),
    }


if __name__ == "__main__":
    write_saves()
    write_queue()
    (FOLDER / "loaders.jsonl").write_text("".join(json.dumps(case) + "\n" for case in loader_states()))
    (FOLDER / "states.json").write_text(json.dumps({"group": write_group(), **other_states()}) + "\n")
