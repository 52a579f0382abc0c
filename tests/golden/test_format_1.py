import json
import shutil

import pytest

import snapshot
from tests.golden.format_1 import CODECS, FOLDER, PUSHED, ROWS
from tests.support.rows import assert_same, round_trip


@pytest.mark.parametrize("codec", CODECS)
def test_every_codec_opens_whole_and_in_order(codec):
    ds = snapshot.load(FOLDER / codec)
    assert_same(list(ds), ROWS)
    assert ds.metadata == {"codec": codec}
    assert snapshot.verify(FOLDER / codec).chunks > 1


def test_every_version_opens_and_takes_an_append(path):
    shutil.copytree(FOLDER / "versions", path)
    assert [list(snapshot.load(path, version=v)) for v in (1, 2, 3)] == [["replaced"], PUSHED, [*PUSHED, 70.5]]
    assert round_trip([71], path, mode="append") == [*PUSHED, 70.5, 71]
    assert snapshot.verify(path).version == 4


def test_a_shared_position_goes_on_and_rewinds(path):
    shutil.copytree(FOLDER / "versions", path)
    stored = json.loads((FOLDER / "shared.json").read_text())
    with snapshot.load(path, version=2).shared("team", shuffle=True, seed=1) as rows:
        rest = list(rows)
        assert sorted(stored["taken"] + rest) == PUSHED
        rows.load_state_dict(stored["state"])
        assert list(rows) == [stored["taken"][-1], *rest]


def test_an_unfinished_save_resumes(path):
    shutil.copytree(FOLDER / "cancelled", path)
    assert (snapshot.status(path).state, snapshot.status(path).rows) == ("failed", 5)
    assert round_trip(iter(range(9)), path, mode="resume", force=True) == list(range(9))
