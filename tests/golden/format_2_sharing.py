"""What the queues and shared positions in `format-2-sharing/` hold. The second release wrote them, by running this."""

import contextlib
import copy
import itertools
import json
import pathlib
from concurrent.futures import ThreadPoolExecutor

import pyarrow.compute as pc

import snapshot
from tests.golden.format_1_saves import ids

FOLDER = pathlib.Path(__file__).with_name("format-2-sharing")
ROWS = [{"id": i} for i in range(40)]


def multiples_of(number):
    return lambda row: row["id"] % number == 0


# The view and the settings of each group of readers. Each began once on a finished snapshot, and once on a growing one.
GROUPS = {
    "all": (lambda ds: ds, {}),
    "batches": (lambda ds: ds, {"batch_size": 3}),
    "slice": (lambda ds: ds[5:], {}),
    "function": (lambda ds: ds.filter(multiples_of(2)), {}),
    "expression": (lambda ds: ds.filter(pc.field("id") > 3), {}),
    "split": (lambda ds: ds.split({"train": 0.8, "test": 0.2})["train"], {}),
}
FINISHED_GROUPS = {
    **GROUPS,
    "shuffled": (lambda ds: ds, {"shuffle": True, "seed": 5, "epoch": 1}),
    "concat": (lambda ds: snapshot.concat([ds[:10], ds[30:]]), {}),
}


def put_pass(queue, *rows):
    for row in rows:
        queue.put(row)
    queue.end()


def take(queue, count):
    with contextlib.closing(iter(queue)) as rows:
        return list(itertools.islice(rows, count))


def write_queues():
    with snapshot.Queue(FOLDER / "half-read") as queue:
        put_pass(queue, *range(10))
        assert take(queue, 4) == [0, 1, 2, 3]
    with snapshot.Queue(FOLDER / "passes") as queue:
        for rows in ([0, 1], [2, 3], [], [4]):
            put_pass(queue, *rows)
        queue.put(5)
        assert (list(queue), take(queue, 1)) == ([0, 1], [2])
    with snapshot.Queue(FOLDER / "failed") as queue:
        put_pass(queue, 0, 1)
        queue.put(2)
        queue.fail(KeyError("a bad record"))
    with snapshot.Queue(FOLDER / "producers", producers=2) as queue:
        for name, passes in (("fast", 3), ("slow", 2)):
            with copy.copy(queue) as producer:
                for number in range(passes):
                    put_pass(producer, f"{name} {number}")
        assert take(queue, 1) == ["fast 0"]
    fast, slow = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
    with snapshot.Queue(FOLDER / "threads", producers=2) as queue, fast, slow:
        for name, thread in (("fast", fast), ("slow", slow)):
            for number in range(2):
                thread.submit(put_pass, queue, f"{name} {number}").result()
    # One loop plays both producers. The reader waits until the release goes by the number of calls.
    with snapshot.Queue(FOLDER / "by-count", producers=2) as queue:
        for number in range(5):
            put_pass(queue, number)
        assert list(queue) == [0, 1]
        for number in range(5, 7):
            put_pass(queue, number)


def begin_groups(ds, groups):
    for name, (view, settings) in groups.items():
        with view(ds).shared(name, **settings) as items:
            yield name, {"taken": ids(itertools.islice(items, 3)), "state": items.state_dict()}


def write_groups():
    snapshot.save(iter(ROWS), FOLDER / "finished")
    snapshot.clean(FOLDER / "finished")
    states = {"finished": dict(begin_groups(snapshot.load(FOLDER / "finished"), FINISHED_GROUPS))}
    with snapshot.Writer(FOLDER / "growing", finish=False) as writer:
        for row in ROWS[:20]:
            writer.write(row)
    states["growing"] = dict(begin_groups(snapshot.load(FOLDER / "growing", wait=True), GROUPS))
    (FOLDER / "states.json").write_text(json.dumps(states) + "\n")


if __name__ == "__main__":
    write_queues()
    write_groups()
