"""The orders and states in `views.jsonl`, over format 1's saves. They were written once, by running this module."""

import itertools
import json
import pathlib

import numpy as np
from pyarrow.compute import field

import snapshot
from snapshot._read.plan.exact import ExactShuffle
from snapshot._read.plan.randomness import key_of
from tests.golden.format_1_saves import FOLDER, ids
from tests.support.layouts import even_layout

FILE = pathlib.Path(__file__).with_name("views.jsonl")
SHARES = {"train": 0.7, "valid": 0.1, "test": 0.2}
VIEWS = {
    "plain": lambda a, b: a,
    "filter": lambda a, b: a.filter((field("id") < 9) | (field("id") > 24)),
    "function": lambda a, b: a.filter(lambda row: len(row["tokens"]) > 2),
    "split": lambda a, b: a.split(SHARES, seed=1)["train"],
    "split by a number": lambda a, b: a.split(SHARES, by="id")["test"],
    "split by a list": lambda a, b: a.split(SHARES, by="tokens")["train"],
    "concat": lambda a, b: snapshot.concat([b[40:], a[:35]]),
    "with_columns": lambda a, b: a["tokens"].zip(a.select_columns("id").with_columns(b.select_columns("tokens")))["1"],
}
LOADERS = [
    {"batch_size": 4, "shuffle": "exact", "seed": 2},
    {"batch_size": 3, "contiguous": True, "rank": 1, "world_size": 2, "remainder": "pad"},
    {"batch_size": 2, "shuffle": True, "shuffle_bytes": 600, "rank": 0, "world_size": 2},
    {"batch_size": 2, "shuffle": True, "shuffle_bytes": "auto", "rank": 1, "world_size": 2},
    {"batch_size": 4, "shuffle": "live", "shuffle_bytes": 600},
]


def loader_of(view, settings):
    return VIEWS[view](snapshot.load(FOLDER / "appended"), snapshot.load(FOLDER / "finished")).loader(**settings)


def large_permutation():
    """Some rows of an exact shuffle that is too large to be sorted."""
    layout = even_layout(1000, 1_000_003)
    window = ExactShuffle(layout, key_of(0, 0), 1 << 28).window_at(0, layout)
    return window.rows_at(np.array([0, 1, 2, 10**9])).tolist()


def write():
    with FILE.open("x") as file:
        for view, settings in itertools.product(VIEWS, LOADERS):
            batches = iter(loader := loader_of(view, settings))
            seen, state = ids([next(batches)]), loader.state_dict()
            case = {"view": view, "settings": settings, "seen": seen, "state": state, "rest": ids(batches)}
            print(json.dumps(case), file=file)


if __name__ == "__main__":
    write()
