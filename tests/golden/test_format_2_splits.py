"""Positions that the last release stored over splits, some of whose rows have changed since."""

import json
import shutil

import pytest

import snapshot
from tests.golden.format_2_splits import CHANGED, FOLDER, UNCHANGED, ids, opened

STORED = json.loads((FOLDER / "states.json").read_text())


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(FOLDER, tmp_path / "copy")


@pytest.mark.parametrize("name", UNCHANGED)
def test_a_state_over_the_same_rows_goes_on(copy, name):
    for kind, make in opened(UNCHANGED[name], copy, name).items():
        (reader := make()).load_state_dict(STORED[name][kind]["state"])
        assert ids(reader) == STORED[name][kind]["rest"]


@pytest.mark.parametrize("name", CHANGED)
def test_a_state_over_other_rows_is_refused_with_the_upgrade_step(copy, name):
    for kind, make in opened(CHANGED[name], copy, name).items():
        with pytest.raises(snapshot.StateMismatchError, match=r"split now goes by row ids.*save each part"):
            make().load_state_dict(STORED[name][kind]["state"])
