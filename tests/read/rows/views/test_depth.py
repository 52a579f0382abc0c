"""Views that are built in a loop."""

import pickle
from unittest import mock

import numpy as np
import pytest
from pyarrow.compute import field

import snapshot
from snapshot._read.dataset import rows_of
from snapshot._read.rows.stored import Stored
from snapshot._read.rows.views.bitmap import Bitmap
from snapshot._read.rows.views.condition import condition_of
from snapshot._read.rows.views.filtered import Filtered
from tests.support.loading import flat, ids, numbered


def assert_is_usable(view, expected, folder):
    assert list(pickle.loads(pickle.dumps(view))["id"]) == expected
    first, resumed = (view.loader(8, shuffle=True) for _ in range(2))
    seen = ids([next(iter(first))])
    resumed.load_state_dict(first.state_dict())
    assert sorted(flat(seen + ids(resumed))) == sorted(expected)
    assert snapshot.save(view, folder / "saved", mode="cache").rows == len(expected)


@pytest.mark.parametrize(("prepends", "counts"), [(False, False), (True, False), (False, True)])
def test_concat_in_a_loop(tmp_path, prepends, counts):
    ds = numbered(tmp_path / "s", 1100)
    joined = ds[:1]
    with mock.patch.object(Stored, "versions", autospec=True, side_effect=Stored.versions) as asked:
        for row in range(1, 1100):
            joined = snapshot.concat([joined, ds[row : row + 1]][:: -1 if prepends else 1])
            assert not counts or len(joined) == row + 1
    assert asked.call_count < 5 * 1100
    assert len(joined) == 1100
    assert_is_usable(joined, list(range(1100))[:: -1 if prepends else 1], tmp_path)


def test_stacked_filters(tmp_path):
    view = numbered(tmp_path / "s", 1100)
    for row in range(1050):
        view = view.filter(field("id") != row)
    with mock.patch.object(Bitmap, "pick", autospec=True, side_effect=Bitmap.pick) as picked:
        assert len(view) == 50
    assert picked.call_count < 10 * 1050
    assert_is_usable(view, list(range(1050, 1100)), tmp_path)


@pytest.mark.parametrize("takes", [False, True])
def test_slices_and_takes_in_a_loop(tmp_path, takes):
    view, expected = numbered(tmp_path / "s", 1100), list(range(1100))
    for turn in range(1050):
        if takes and turn % 3 == 1:
            view, expected = view.take(range(len(expected) - 2, -1, -1)), expected[-2::-1]
        else:
            view, expected = view[1:], expected[1:]
    assert_is_usable(view, expected, tmp_path)


def test_picks_of_picks_keep_their_recipe_and_are_made_again_over_other_rows(tmp_path):
    ds, other = numbered(tmp_path / "a", 10), numbered(tmp_path / "b", 20)
    rows = rows_of(ds[1:].take(row_ids=[7, 2, 5])[::-1])
    inner = ["PickedById", [np.array([7, 2, 5])], ["Picked", [1, None, None], rows_of(ds).recipe()]]
    assert repr(rows.recipe()) == repr(["Picked", [None, None, -1], inner])
    assert list(snapshot.Dataset(rows.over([rows_of(other.filter("id != 3"))]))["id"]) == [5, 2, 7]
    assert list(snapshot.Dataset(rows_of(ds[2:][-3:]).over([rows_of(other)]))["id"]) == [17, 18, 19]


def test_a_nested_concat_keeps_the_names_that_states_and_shared_readers_have_stored(path):
    ds, concat = numbered(path, 10), snapshot.concat
    inner = concat([concat([ds[:2]]), ds[:0], ds[2:5]])
    assert len(inner) == 5  # which flattens it first
    rows, part = rows_of(concat([inner, concat([ds[5:6], ds[6:]])])), rows_of(ds[:2]).recipe()
    left = "5 of concat(2 of concat(2 of 0:2), 0 of 0:0, 3 of 2:5)"
    assert rows.describe() == f"concat({left}, 5 of concat(1 of 5:6, 4 of 6:10))"
    assert rows.describe(3) == "concat(3 of concat(2 of concat(2 of 0:2), 1 of 2:3))"
    assert (rows.recipe()[2][:3], len(rows.recipe())) == (["Concat", [], ["Concat", [], part]], 4)


def test_stacked_filters_are_the_filters_of_filters_that_they_stand_for(path):
    with snapshot.Writer(path) as writer:
        writer.write_batch({"id": list(range(100))})
        writer.flush()
        view = snapshot.load(path, wait=True)
        nested = rows_of(view)
        for condition in (field("id") > 3, lambda row: row["id"] % 3, lambda row: row["id"] % 5, field("id") != 8):
            view, nested = view.filter(condition), Filtered(nested, condition_of(condition, None))
        assert rows_of(view).describe(9) == nested.describe(9)
        writer.write_batch({"id": list(range(100, 70_000, 7))})
    assert list(view) == list(snapshot.Dataset(nested))
    assert (rows_of(view).describe(), rows_of(view).recipe()) == (nested.describe(), nested.recipe())
    assert rows_of(view).layout().sizes.tolist() == nested.layout().sizes.tolist()
