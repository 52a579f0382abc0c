"""A change here breaks saved states. It needs a new `FORMAT` in snapshot/_read/plan/state.py, not a new file."""

import json

from tests.golden.packed_and_mixed import FILE, batches, loaders, orders
from tests.support.states import as_of_today

GOLDEN = json.loads(FILE.read_text())


def test_orders():
    assert orders() == GOLDEN["orders"]


def test_loaders_keep_their_orders_and_resume():
    for (name, loader), (_, resumed) in zip(loaders(), loaders(), strict=True):
        run = GOLDEN["runs"][name]
        assert (batches(loader, 3), loader.state_dict()) == (run["seen"], as_of_today(run["state"])), name
        resumed.load_state_dict(run["state"])
        assert batches(resumed) == run["rest"], name
