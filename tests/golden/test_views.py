import json

import numpy as np

import snapshot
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
