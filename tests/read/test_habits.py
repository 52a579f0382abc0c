import operator
import re

import numpy as np
import pytest
from pyarrow.compute import field

import snapshot


@pytest.fixture
def ds(path):
    snapshot.save([{"id": n, "label": n % 2} for n in range(4)], path)
    return snapshot.load(path)


@pytest.mark.parametrize(("compare", "sign"), [(operator.eq, "=="), (operator.ne, "!="), (operator.ge, ">=")])
def test_comparing_a_column_names_filter(ds, compare, sign):
    with pytest.raises(TypeError, match=re.escape(f"ds.filter(pyarrow.compute.field('label') {sign} 1)")):
        compare(ds["label"], 1)
    with pytest.raises(TypeError, match=re.escape(f"{sign} numpy.asarray(ds['id'])")):
        compare(ds["label"], ds["id"])


def test_datasets_are_still_keys_and_members(ds):
    column = ds["label"]
    assert (column in [None, ds, column], {column: 1}[column], ds == 1) == (True, 1, False)
    assert (column == np.array([0, 1, 1, 1])).tolist() == [True, True, False, True]


@pytest.mark.parametrize(
    ("key", "hint"),
    [
        (["id", "label"], "select_columns(['id', 'label'])"),
        ([0, 1], "ds.take(rows)"),
        (np.ones(4, bool), "ds.take(rows)"),
        ((0, "id"), 'ds["name"][rows]'),
        (field("id") > 1, "ds.filter("),
    ],
)
def test_each_kind_of_key_has_its_hint(ds, key, hint):
    with pytest.raises(TypeError, match=re.escape(hint)):
        ds[key]


def test_attributes_and_assignment(ds):
    with pytest.raises(AttributeError, match="column_names"):
        _ = ds.columns
    with pytest.raises(TypeError, match="with_columns"):
        ds["new"] = 1
    assert not hasattr(ds, "anything")
