"""What every view can do: resume, be saved, be shared, and go to another process."""

import itertools
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from pyarrow.compute import field

import snapshot
from snapshot import StateMismatchError
from tests.support.loading import flat, ids

HALVES = {"train": 0.5, "test": 0.5}
VIEWS = {
    "plain": lambda a, b: a,
    "slice": lambda a, b: a[1:],
    "mask": lambda a, b: a.take(np.arange(40) % 4 > 0),
    "expression": lambda a, b: a.filter(field("id") > 9),
    "another expression": lambda a, b: a.filter(field("id") < 30),
    "function": lambda a, b: a.filter(lambda row: row["id"] % 2),
    "another function": lambda a, b: a.filter(lambda row: row["id"] % 2 == 0),
    "train": lambda a, b: a.split(HALVES)["train"],
    "test": lambda a, b: a.split(HALVES)["test"],
    "another seed": lambda a, b: a.split(HALVES, seed=1)["train"],
    "by": lambda a, b: a.split(HALVES, by="id")["train"],
    "concat": lambda a, b: snapshot.concat([a, b]),
    "the other way": lambda a, b: snapshot.concat([b, a]),
    "twice": lambda a, b: snapshot.concat([a, a]),
    "with_columns": lambda a, b: a.with_columns(b.rename_columns({"id": "other"})),
    "stack": lambda a, b: snapshot.concat([a, b]).filter(field("id") != 3).split(HALVES)["test"][2:],
}


@pytest.fixture
def paths(tmp_path):
    for name, start in {"a": 0, "b": 100}.items():
        snapshot.save({"id": np.arange(start, start + 40)}, tmp_path / name)
    return tmp_path / "a", tmp_path / "b"


def made(name, paths, **options):
    return VIEWS[name](*(snapshot.load(path, **options) for path in paths))


def test_a_state_fits_only_its_own_view(paths):
    loaders = {name: made(name, paths).loader(4, shuffle=True) for name in VIEWS}
    fresh = {name: loader.state_dict() for name, loader in loaders.items()}
    for loader in loaders.values():
        next(iter(loader))
    states = {name: loader.state_dict() for name, loader in loaders.items()}
    assert all(list(state) == list(fresh["plain"]) and len(json.dumps(state)) < 600 for state in states.values())
    for own, other in itertools.permutations(VIEWS, 2):
        with pytest.raises(StateMismatchError):
            loaders[own].load_state_dict(states[other])


def test_a_state_restores_the_version_of_each_snapshot(paths):
    names, taken = [name for name in VIEWS if name != "mask"], {}
    for name in names:
        loader = made(name, paths).loader(4, shuffle=True)
        batches = iter(loader)
        next(batches)
        taken[name] = loader.state_dict(), ids(batches)
    snapshot.save({"id": np.arange(200, 250)}, paths[0], mode="overwrite")
    for start in (300, 305):
        snapshot.save({"id": np.arange(start, start + 5)}, paths[1], mode="append")
    for name, (state, rest) in taken.items():
        loader = made(name, paths).loader(4, shuffle=True)
        loader.load_state_dict(state)
        assert ids(loader) == rest, name


def test_a_view_is_saved_and_a_resume_tells_it_from_another(paths, tmp_path):
    for number, name in enumerate(VIEWS):
        snapshot.save(made(name, paths), tmp_path / str(number))
        assert list(snapshot.load(tmp_path / str(number))) == list(made(name, paths))
        snapshot.save(made(name, paths), tmp_path / str(number), mode="resume")
        with pytest.raises(snapshot.SourceChangedError):
            snapshot.save(made(list(VIEWS)[number - 1], paths), tmp_path / str(number), mode="resume")


def test_views_go_to_other_processes(paths, tmp_path):
    views = [made(name, paths) for name in VIEWS]
    code = "import json, pickle, sys; print(json.dumps([list(ds) for ds in pickle.load(sys.stdin.buffer)]))"
    printed = subprocess.run([sys.executable, "-c", code], input=pickle.dumps(views), stdout=subprocess.PIPE).stdout
    assert json.loads(printed) == list(map(list, views))
    view = made("function", paths).zip(made("stack", paths)[:20])
    snapshot.save(view, tmp_path / "copy", map=lambda pair: pair[0]["id"] + pair[1]["id"], workers=2)
    assert list(snapshot.load(tmp_path / "copy")) == [a["id"] + b["id"] for a, b in view]


@pytest.mark.parametrize("shuffle", [False, True, "exact"])
def test_shared_readers_divide_a_view(paths, shuffle):
    got = []
    for limit in (2, None):
        with made("stack", paths).shared("team", batch_size=4, shuffle=shuffle) as batches:
            got += flat(ids(itertools.islice(batches, limit)))
    expected = list(made("stack", paths)["id"])
    assert sorted(got) == expected and (got != expected) == bool(shuffle)
    with pytest.raises(StateMismatchError), made("concat", paths).shared("team", shuffle=shuffle) as other:
        next(other)


def test_shared_readers_of_a_running_save_must_make_one_view(path):
    def above(least):
        return snapshot.load(path, wait=True).filter(lambda n: n > least)

    with snapshot.Writer(path) as writer:
        for n in range(10):
            writer.write(n)
        writer.flush()
        with above(3).shared("team") as rows, snapshot.load(path, wait=True)[np.int64(1) :].shared("slice") as sliced:
            assert (next(rows), next(sliced)) == (4, 1)
        below = snapshot.load(path, wait=True).filter(lambda n: n < 3)
        others = [("team", above(5)), ("team", below), ("slice", snapshot.load(path, wait=True)[np.int64(2) :])]
        for name, other in others:
            with pytest.raises(StateMismatchError), other.shared(name) as rows:
                next(rows)
    with above(3).shared("team") as rows:
        assert list(rows) == [5, 6, 7, 8, 9]


def test_a_view_of_a_running_save_is_saved_to_its_end(path, tmp_path):
    with snapshot.Writer(path) as writer:
        writer.write({"id": 0})
        writer.flush()
        view = snapshot.concat([snapshot.load(path, wait=True)] * 2).filter(field("id") != 1)
        writer.write_batch({"id": [1, 2]})
    snapshot.save(view, tmp_path / "copy")
    assert list(snapshot.load(tmp_path / "copy")["id"]) == [0, 2, 0, 2]
