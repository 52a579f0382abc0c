"""A change here breaks every saved state. It needs a new `FORMAT` in snapshot/_read/plan/state.py, not new files."""

import hashlib
import json
import pathlib

import pytest

import snapshot
from snapshot._read.plan.randomness import key_of
from snapshot._read.plan.stored import LiveShuffle
from snapshot._read.plan.whole import WholeShuffle
from tests.support.layouts import layout_of, rows_of, uneven_chunks
from tests.support.loading import ids
from tests.support.states import as_of_today

GOLDEN = pathlib.Path(__file__).parents[2] / "golden" / "loader"


def order_of(chunks, live, seed, epoch, shuffle_bytes, lanes):
    layout, settings = layout_of(uneven_chunks(chunks)), (key_of(seed, epoch), shuffle_bytes, lanes)
    rows = rows_of(LiveShuffle(*settings) if live else WholeShuffle(layout, *settings), layout)
    return {"first": rows[:12].tolist(), "sha256": hashlib.sha256(rows.astype("<i8").tobytes()).hexdigest()}


@pytest.mark.parametrize("case", json.loads((GOLDEN / "orders.json").read_text()))
def test_orders(case):
    assert order_of(**case["settings"]) == case["order"]


@pytest.mark.parametrize("case", json.loads((GOLDEN / "states.json").read_text()))
def test_states(case):
    loader = snapshot.load(GOLDEN / "snapshot").loader(**case["settings"])
    loader.set_epoch(case["state"]["epoch"])
    for _ in zip(range(case["steps"]), loader, strict=False):
        pass
    assert loader.state_dict() == as_of_today(case["state"])
    resumed = snapshot.load(GOLDEN / "snapshot").loader(**case["settings"])
    resumed.load_state_dict(case["state"])
    assert ids(resumed) == case["rest"]
