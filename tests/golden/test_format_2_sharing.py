import json
import shutil
import sys

import numpy as np
import pytest

import snapshot
from tests.golden.format_1_saves import ids
from tests.golden.format_2_sharing import FINISHED_GROUPS, FOLDER, GROUPS, ROWS, put_pass

STATES = json.loads((FOLDER / "states.json").read_text())


@pytest.mark.parametrize(
    ("name", "passes"),
    [
        ("half-read", [[4, 5, 6, 7, 8, 9], [99]]),
        ("passes", [[3], [], [4], [5, 99]]),
        ("producers", [["slow 0"], ["fast 1", "slow 1"], ["fast 2", "new"]]),
        ("threads", [["fast 0", "slow 0"], ["fast 1", "slow 1"]]),
        ("by-count", [[2, 3], [4, 5], [6, 99]]),
    ],
)
def test_a_queue_gives_its_unread_rows_in_their_passes_and_takes_more(path, name, passes):
    shutil.copytree(FOLDER / name, path)
    with snapshot.Queue(path, timeout=60) as queue:
        put_pass(queue, "new" if name in ("producers", "threads") else 99)
        assert [list(queue) for _ in passes] == passes


def test_a_failed_queue_gives_its_rows_and_then_its_error(path):
    shutil.copytree(FOLDER / "failed", path)
    rows = []
    with snapshot.Queue(path, timeout=60) as queue, pytest.raises(snapshot.SaveFailedError, match="a bad record"):
        assert list(queue) == [0, 1]
        rows.extend(queue)
    assert rows == [2]


def check_group_goes_on_and_rewinds(view, name, settings, stored):
    with view.shared(name, **settings) as items:
        rest = ids(items)
        assert sorted(np.hstack([*stored["taken"], *rest])) == sorted(ids(view))
        items.load_state_dict(stored["state"])
        assert ids(items) == [stored["taken"][-1], *rest]


@pytest.mark.parametrize("name", FINISHED_GROUPS)
def test_a_group_on_a_finished_snapshot(path, name):
    shutil.copytree(FOLDER / "finished", path)
    view, settings = FINISHED_GROUPS[name]
    check_group_goes_on_and_rewinds(view(snapshot.load(path)), name, settings, STATES["finished"][name])


@pytest.mark.parametrize("name", GROUPS)
def test_a_group_that_began_on_a_growing_snapshot(path, name):
    shutil.copytree(FOLDER / "growing", path)
    with snapshot.Writer(path, mode="append") as writer:
        for row in ROWS[20:]:
            writer.write(row)
    view, settings = GROUPS[name]
    if name == "function" and sys.version_info[:2] != (3, 11):  # the group's name holds that version's bytecode
        with pytest.raises(snapshot.StateMismatchError):
            view(snapshot.load(path)).shared(name)
    else:
        check_group_goes_on_and_rewinds(view(snapshot.load(path)), name, settings, STATES["growing"][name])
