import pickle
import random
import shutil

import numpy as np
import pyarrow.compute as pc
import pytest

import snapshot
from snapshot._read.dataset import rows_of
from snapshot._table.row_ids import RowIds, numbers_in, runs_of
from tests.golden import format_1_saves, format_2_saves
from tests.support.upkeep import rows, write_rows

KEPT = [i for i in range(60) if i % 7 and not 20 <= i < 30]
VIEWS = {
    "all": lambda ds: ds,
    "slice": lambda ds: ds[5:30],
    "backwards": lambda ds: ds[::-3],
    "take": lambda ds: ds.take([9, 2, 30, 2, 11]),
    "filter of a take": lambda ds: ds.take([9, 2, 30, 4, 11]).filter(pc.field("i") > 3),
    "split": lambda ds: ds.split({"a": 0.5, "b": 0.5})["b"],
    "columns": lambda ds: ds.rename_columns({"text": "words"}).select_columns(["words", "i"]),
    "concat": lambda ds: snapshot.concat([ds[30:], ds[:10]])[3:],
    "with_columns": lambda ds: ds.select_columns("i").with_columns(ds.select_columns("text")),
}


def ids_in(ds):
    return list(ds.with_row_ids()["row_id"])


def numbering(path, version=None):
    return rows_of(snapshot.load(path, version=version)).versions()[0].numbering


@pytest.fixture(scope="module")
def thinned(tmp_path_factory):
    path = tmp_path_factory.mktemp("ids") / "thinned"
    write_rows(path, 0, 40)
    snapshot.delete(path, lambda row: 20 <= row["i"] < 30)
    write_rows(path, 40, 60)
    snapshot.delete(path, lambda row: row["i"] % 7 == 0)
    snapshot.compact(path)
    return path


@pytest.mark.parametrize("name", VIEWS)
def test_ids_pass_through_a_view_and_back(thinned, name):
    view = VIEWS[name](snapshot.load(thinned))
    ids = [row["i"] for row in view]
    assert list(view.with_row_ids("n")) == [row | {"n": row["i"]} for row in view]
    assert ids_in(pickle.loads(pickle.dumps(view))) == ids
    assert list(view.take(row_ids=ids[::-1])) == list(view)[::-1]
    assert len(view.take(row_ids=[])) == 0
    for absent in [*sorted(set(range(60)) - set(ids))[::5], -1, 60, 2**62]:
        with pytest.raises(snapshot.NotFoundError, match=f"has the id {absent}:"):
            view.take(row_ids=[ids[0], absent])


def test_shuffled_batches_carry_their_ids(thinned):
    batches = list(snapshot.load(thinned).with_row_ids().loader(8, shuffle=True))
    assert all((batch["row_id"] == batch["i"]).all() for batch in batches)
    assert sorted(np.concatenate([batch["row_id"] for batch in batches])) == KEPT


def test_ids_alone_need_no_chunk(thinned, path):
    shutil.copytree(thinned, path, ignore=shutil.ignore_patterns("streams"))
    assert ids_in(snapshot.load(path)) == KEPT


def test_an_id_is_never_given_again_until_an_overwrite(path):
    write_rows(path, 0, 5)
    snapshot.compact(path)
    assert not list(path.glob("manifest/*/ids"))
    snapshot.delete(path, pc.field("i") >= 3)
    write_rows(path, 5, 7)
    assert ids_in(snapshot.load(path)) == [0, 1, 2, 5, 6]
    snapshot.delete(path, pc.field("i") >= 0)
    write_rows(path, 7, 8)
    assert (ids_in(snapshot.load(path)), numbering(path)) == ([7], numbering(path, 1))
    snapshot.save(rows(0, 2), path, mode="overwrite")
    assert ids_in(snapshot.load(path)) == [0, 1]
    assert numbering(path) != numbering(path, 1)


def test_a_concat_has_each_snapshots_own_ids(thinned, path):
    write_rows(path, 100, 103)
    both = snapshot.concat([snapshot.load(path), snapshot.load(thinned)])
    assert ids_in(both) == [0, 1, 2, *KEPT]
    assert [row["i"] for row in both.take(row_ids=[59, 0])] == [59, 100]
    with pytest.raises(snapshot.InvalidArgumentError, match=r"Several snapshots .* id 1"):
        both.take(row_ids=[1])


def test_a_state_over_rows_taken_by_id_resumes_after_a_delete(path):
    write_rows(path, 0, 20)
    loader = snapshot.load(path).take(row_ids=[15, 4, 9]).loader(None)
    assert next(iter(loader))["i"] == 15
    snapshot.delete(path, pc.field("i") < 2)
    resumed = snapshot.load(path).take(row_ids=[15, 4, 9]).loader(None)
    resumed.load_state_dict(loader.state_dict())
    assert [row["i"] for row in resumed] == [4, 9]


@pytest.mark.parametrize(
    ("folder", "first_alike"),
    [
        (format_1_saves.FOLDER / "appended", 1),
        (format_2_saves.FOLDER / "compacted", 1),
        (format_2_saves.FOLDER / "format-1-deleted", 4),
        (format_2_saves.FOLDER / "deleted", 5),
    ],
)
def test_an_older_release_left_the_row_numbers_of_its_last_delete(path, folder, first_alike):
    shutil.copytree(folder, path)
    before = list(snapshot.load(path))
    assert ids_in(snapshot.load(path)) == list(range(len(before)))
    snapshot.delete(path, pc.field("id") == 10)
    assert ids_in(snapshot.load(path)) == [number for number, row in enumerate(before) if row["id"] != 10]
    kept = [each.version for each in snapshot.versions(path) if not each.pruned]
    assert [numbering(path, version) == numbering(path) for version in kept] == [v >= first_alike for v in kept]


def test_mistakes_are_named(thinned):
    ds = snapshot.load(thinned)
    for call, words in [
        (lambda: ds.with_row_ids("text"), "has a column 'text' already"),
        (lambda: ds["text"].with_row_ids(), "needs a dict"),
        (lambda: ds.pack(8, "ids").with_row_ids(), "before pack"),
        (lambda: ds.pack(8, "ids").take(row_ids=[1]), "before pack"),
        (lambda: ds.take([1], row_ids=[1]), "one list"),
        (lambda: ds.take(row_ids=1), "one list"),
        (lambda: ds.take(row_ids=["a"]), "whole numbers"),
    ]:
        with pytest.raises(snapshot.InvalidArgumentError, match=words):
            call()


@pytest.mark.parametrize("seed", range(20))
def test_runs_agree_with_a_list_through_any_edits(seed):
    rng, ids, model, given = random.Random(seed), RowIds(), [], 0
    for version in range(1, 12):
        appended, added = rng.randrange(9), rng.randrange(4)
        model += [(given + n, 0) for n in range(appended)]
        before, old = ids.with_rows(len(model)), model
        sources = [(n, version * (rng.random() < 0.1)) for n in range(len(old)) if rng.random() < 0.85]
        for new in range(added):
            sources.insert(rng.randrange(len(sources) + 1), (len(old) + new, 0))
        pool = old + [(given + appended + n, 0) for n in range(added)]
        model, given = [(pool[n][0], changed or pool[n][1]) for n, changed in sources], given + appended + added
        numbers, changed = np.array(sources, np.int64).reshape(-1, 2).T
        ids, every = before.edited(runs_of(numbers, 1, changed), added), np.arange(len(model))
        assert (list(zip(ids.ids_of(every), ids.changed_in(every), strict=True)), ids.next_id) == (model, given)
        place = {id_: n for n, (id_, _) in enumerate(model)}
        assert ids.numbers_of(np.arange(-1, given + 2)).tolist() == [place.get(i, -1) for i in range(-1, given + 2)]
        assert numbers_in(before.missing_from(ids)).tolist() == [n for n, (i, _) in enumerate(old) if i not in place]
        assert numbers_in(ids.changed_since(3)).tolist() == [n for n, (_, v) in enumerate(model) if v > 3]


@pytest.mark.parametrize("ids", [[2**63], [0, 2**64], [-1, 2**63], [-(2**63) - 1], np.array([2**63], np.uint64)])
def test_an_id_past_64_bits_is_unknown_like_any_other(path, ids):
    snapshot.save([{"a": 1}], path)
    with pytest.raises(snapshot.NotFoundError, match=f"has the id {ids[-1]}:"):
        snapshot.load(path).take(row_ids=ids)
