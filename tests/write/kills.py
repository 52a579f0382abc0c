"""Kill real saves at random moments, and check every row: python -m tests.write.kills [--count 100] [--seed 0]."""

import argparse
import collections
import concurrent.futures
import contextlib
import os
import pathlib
import random
import signal
import tempfile
import time

import psutil

import snapshot
from tests.support.processes import running
from tests.support.rows import eventually

ROWS = 100_000
KILLS_IN_A_SAVE = 10
# Commits follow each other closely, so that many kills land in one.
SAVE = f"""
    import os, sys, time, snapshot
    path, order, workers = sys.argv[1:]
    def step(i):
        if not os.path.exists(path + ".hurry"):
            time.sleep(0.001)
        return dict(i=i, text=str(i) * 20)
    options = dict(order=order, workers=int(workers) or None, flush_interval=0.02, chunk_bytes="50KB")
    snapshot.save(range({ROWS}), path, map=step, mode="resume", **options)
"""


def rows_in(path):
    try:
        return snapshot.status(path).rows
    except snapshot.NotFoundError:
        return 0


def kill_one(command, path, rng):
    """Once the save has moved on. Returns whom it killed."""
    before = rows_in(path)
    eventually(lambda: rows_in(path) > before)
    time.sleep(rng.uniform(0, 0.1))
    workers = [child for child in psutil.Process(command.pid).children() if child.status() != psutil.STATUS_ZOMBIE]
    victim = rng.choice(["group", "command"] + ["worker"] * 2 * bool(workers))
    if victim == "worker":
        rng.choice(workers).kill()
    else:
        (os.killpg if victim == "group" else os.kill)(command.pid, signal.SIGKILL)
        assert command.wait() == -signal.SIGKILL
    return victim


def save_with_kills(path, kills, rng):
    order, victims = rng.choice(["source", "arrival"]), collections.Counter()
    with concurrent.futures.ThreadPoolExecutor(1) as pool, contextlib.ExitStack() as commands:
        tail, command = pool.submit(lambda: list(snapshot.load(path, wait=True, timeout=120))), None
        for number in range(kills + 1):
            if command is None or command.poll() is not None:
                command = commands.enter_context(running(SAVE, path, order, rng.choice([0, 2, 2])))
            if number < kills:
                victims[kill_one(command, path, rng)] += 1
        assert rows_in(path) < ROWS
        path.with_suffix(".hurry").touch()
        assert command.wait() == 0
        followed = tail.result()
    snapshot.clean(path)
    assert snapshot.verify(path).rows == ROWS
    assert list(snapshot.load(path)) == followed
    in_order = followed if order == "source" else sorted(followed, key=lambda row: row["i"])
    assert in_order == [{"i": i, "text": str(i) * 20} for i in range(ROWS)]
    return victims


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, victims = random.Random(options.seed), collections.Counter()
    while left := options.count - victims.total():
        with tempfile.TemporaryDirectory() as folder:
            victims += save_with_kills(pathlib.Path(folder, "snapshot"), min(left, KILLS_IN_A_SAVE), rng)
    print(f"{victims.total()} kills passed: {dict(victims)}")
