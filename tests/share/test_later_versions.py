import itertools
import pickle
import random
import shutil

import numpy as np
import pyarrow.compute as pc
import pytest

import snapshot
from tests.golden.format_2_sharing import FINISHED_GROUPS, FOLDER
from tests.golden.test_format_2_sharing import STATES
from tests.support.loading import numbered

VIEWS = {
    "whole": lambda ds: ds,
    "filter": lambda ds: ds.filter("score > 0"),
    "part": lambda ds: ds.split({"a": 0.7, "b": 0.3})["a"],
    "concat": lambda ds: snapshot.concat([ds.filter("id >= 50"), ds.filter(lambda row: row["id"] < 20)]),
}


def take(ds, items=None, name="team", **settings):
    with ds.shared(name, **settings) as reader:
        return [int(i) for item in itertools.islice(reader, items) for i in np.atleast_1d(item["id"])]


@pytest.mark.parametrize(("view", "shuffle"), [("whole", False), ("concat", False), *((view, True) for view in VIEWS)])
def test_each_row_is_handed_out_once_through_any_changes(path, view, shuffle):
    chance, count, given = random.Random(f"{view} {shuffle}"), 100, []
    snapshot.save([{"id": i, "score": i % 3} for i in range(count)], path)
    for change in [*chance.sample(["append", "delete", "upsert", "compact", "append", "delete"], 6), None]:
        ds = VIEWS[view](snapshot.load(path))
        rows, size = {row["id"]: row["score"] for row in ds}, chance.choice([None, 1, 4])
        with pickle.loads(pickle.dumps(ds.shared("team", batch_size=size, shuffle=shuffle))) as reader:
            for item in itertools.islice(reader, change and chance.randrange(12)):
                ids, scores = (np.atleast_1d(item[name]).tolist() for name in ("id", "score"))
                assert ids and scores == [rows[i] for i in ids]
                given += ids
        new, count = [{"id": i, "score": i % 3} for i in range(count, count + 9)], count + 9
        some = chance.sample(range(100), 12)
        if change == "append":
            snapshot.save(new, path, mode="append")
        elif change == "delete":
            snapshot.delete(path, pc.field("id").isin([*some, *range(some[0], some[0] + 8)]))
        elif change == "upsert":
            there = set(snapshot.load(path)["id"])
            snapshot.upsert(path, [{"id": i, "score": 7} for i in some if i in there] + new, "id")
        elif change == "compact":
            snapshot.compact(path)
    assert len(given) == len(set(given)) and set(rows) <= set(given)


@pytest.mark.parametrize("shuffle", [False, True, "live"])
def test_readers_of_two_versions_work_side_by_side(path, shuffle):
    old = numbered(path, 100, rows_in_a_chunk=10)
    with old.shared("team", shuffle=shuffle) as first:
        given = [row["id"] for row in itertools.islice(first, 30)]
        state = first.state_dict()
        snapshot.compact(path)
        with snapshot.Writer(path, mode="append") as writer:
            writer.write_batch({"id": np.arange(100, 110)})
            writer.flush()
            running = snapshot.load(path, wait=True).shared("team", shuffle=shuffle)
            writer.write_batch({"id": np.arange(110, 120)})
        with running:
            given += [row["id"] for row in itertools.islice(running, 10)]
            assert snapshot.prune(path, older_than=0).kept == [1, 3]
        given += [row["id"] for row in first]
    snapshot.save([{"id": 120}], path, mode="append")
    assert sorted(given + take(snapshot.load(path), shuffle=shuffle)) == list(range(121))
    assert [(group.version, group.rows_done) for group in snapshot.status(path).groups] == [(4, 121)]
    with snapshot.load(path).shared("team", shuffle=shuffle) as reader:
        done = reader.state_dict()
        reader.load_state_dict(state)
        assert sorted(given[:29] + [row["id"] for row in reader]) == list(range(121))
        reader.load_state_dict(done)
        assert not list(reader)
    with pytest.raises(snapshot.StateMismatchError, match="other versions"):
        old.shared("others", shuffle=shuffle).load_state_dict(done)


def test_pruned_versions_are_needed_only_for_an_unfinished_order(path):
    ds = numbered(path, 100, width=40_000)  # in several blocks, which only the chunk's index lists
    assert take(ds, 60) == list(range(60))
    assert len(take(ds, name="done", shuffle=True) + take(ds.filter("id > 9"), name="filter")) == 190
    take(ds, 60, name="shuffled", shuffle=True)
    snapshot.delete(path, "id in (3, 70)")
    snapshot.save([{"id": 100, "late": 1}], path, mode="append")
    snapshot.prune(path, older_than=0)
    ds = snapshot.load(path)
    assert take(ds.select_columns(["id", "late"])) == [i for i in range(60, 101) if i != 70]
    assert take(ds, name="done", shuffle=True) == take(ds.filter("id > 9"), name="filter") == [100]
    with pytest.raises(snapshot.FailedPreconditionError, match=r"takes version 1\. Start again"):
        take(ds, name="shuffled", shuffle=True)


def test_what_cannot_go_on_is_refused_and_an_overwrite_starts_anew(path):
    for first in (0, 10, 20):
        snapshot.save([{"id": i, "tokens": [i] * 3} for i in range(first, first + 10)], path, mode="append")
    one, two, three = (snapshot.load(path, version=number) for number in (1, 2, 3))
    assert take(one, 4) + take(three, 10) + take(one) == list(range(14))
    with one.pack(4).shared("packed") as reader:
        next(reader)
    for view, name, message in [
        (two, "team", "gone on to version 3"),
        (three[2:], "team", "Use the same settings"),
        (two.pack(4), "packed", "packed rows have no ids"),
    ]:
        with pytest.raises(snapshot.StateMismatchError, match=message):
            view.shared(name)
    assert len(take(three, epoch=1)) == 30
    snapshot.save([{"id": 5}], path, mode="overwrite")
    assert take(snapshot.load(path)) == [5]


@pytest.mark.parametrize("name", FINISHED_GROUPS)
def test_a_group_of_the_last_release_goes_on_in_a_later_version(path, name):
    shutil.copytree(FOLDER / "finished", path)
    (view, settings), taken = FINISHED_GROUPS[name], np.hstack(STATES["finished"][name]["taken"]).tolist()
    row = snapshot.load(path)[0]
    snapshot.save([row | {"id": i} for i in range(1000, 1010)], path, mode="append")
    snapshot.compact(path)
    ds = view(snapshot.load(path))
    assert sorted(taken + take(ds, name=name, **settings)) == sorted(ds["id"])
