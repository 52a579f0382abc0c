import json
import re

import numpy as np
from xxhash import xxh3_64_hexdigest

import snapshot
from snapshot._read.dataset import rows_of
from tests.golden.format_1_saves import ids
from tests.golden.views import FILE, LOADERS, SHARES, VIEWS, large_permutation, loader_of


def test_views_keep_their_orders_and_resume():
    cases = list(map(json.loads, FILE.read_text().splitlines()))
    assert len(cases) == len(VIEWS) * len(LOADERS)
    for case in cases:
        loader, resumed = (loader_of(case["view"], case["settings"]) for _ in "ab")
        assert ids(loader) == case["seen"] + case["rest"], case
        resumed.load_state_dict(case["state"])
        assert ids(resumed) == case["rest"], case


def test_large_permutations_and_splits_keep_their_rows(path):
    assert large_permutation() == [429882930, 783275317, 536417160, 86039055]
    snapshot.save({"n": np.arange(100_000), "user": [f"user {n}" for n in range(100_000)]}, path)
    ds = snapshot.load(path)
    assert list(ds.split(SHARES)["valid"]["n"][-4:]) == [99979, 99982, 99991, 99999]
    assert list(ds[:50].split(SHARES, by="user")["valid"]["n"]) == [14, 23, 25, 42, 43, 44]


def test_every_kind_of_view_keeps_the_names_that_are_stored(tmp_path):
    snapshot.save({"id": list(range(60)), "ids": [[n] * (n % 5 + 1) for n in range(60)]}, tmp_path / "a")
    snapshot.save({"id": list(range(0, 60, 3)), "x": list(range(20))}, tmp_path / "b")
    joined = snapshot.load(tmp_path / "a").with_columns(snapshot.load(tmp_path / "b"), on="id", missing="none")
    view = snapshot.concat([joined[::2], joined.take(row_ids=[7, 3, 5])]).filter("id > 2").filter("id != 8")
    view = view.unique("id").with_row_ids().rename_columns({"x": "y"}).split({"a": 0.7, "b": 0.3})["a"]
    view = view.split({"a": 0.7, "b": 0.3}, by="id")["a"].select_columns(["ids", "y"])
    rows = rows_of(view.zip(view["y"]))
    recipe = re.sub(r"'Stored', \[.*?\]", "'Stored'", repr(rows.recipe()))
    texts = [rows.describe(), rows.describe(2), rows_of(view.pack(4, "ids")).describe(), recipe]
    digests = [xxh3_64_hexdigest(text.encode()) for text in texts]
    assert digests == ["80ebef5584f45fe9", "372d996f65cea664", "c75d000005028554", "b0b2fec638234dec"], texts
